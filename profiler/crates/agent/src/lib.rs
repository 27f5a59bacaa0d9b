//! The recorder, left running: its history on disk, its budgets, its metrics, and export.

mod agent;
pub mod export;
mod history;
mod metrics;
mod server;
mod store;
mod throttle;
mod usage;

pub use agent::{Agent, Settings};
pub use throttle::Level;
