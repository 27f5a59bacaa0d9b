//! The recorder, left running: its history on disk, its budgets, its metrics, and export.

mod agent;
pub mod export;
mod history;
mod metrics;
mod minute;
mod server;
mod store;
mod throttle;
mod usage;
mod wall_clock;

pub use agent::{Agent, Settings};
pub use throttle::Level;
