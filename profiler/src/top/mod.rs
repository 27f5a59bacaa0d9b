//! The live view: a thread that takes a recording's chunks, and has the terminal.

mod flame;
mod screen;
mod window;

use anyhow::{Context, Result};
use hotwait_capture::schema::Chunk;
use hotwait_record::Sink;
use hotwait_report::model::Rules;
use ratatui::crossterm::event::{self, Event};
use screen::App;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use window::Window;

const POLL: Duration = Duration::from_millis(100);
/// A terminal that has hung up may never let the thread go.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
/// A display that falls this far behind, as on a stopped terminal, has the recording start afresh.
const MAX_QUEUED_CHUNKS: usize = 60;

#[derive(Default)]
struct DisplayState {
    is_closed: AtomicBool,
    wants_restart: AtomicBool,
}

pub struct Display {
    chunks: mpsc::SyncSender<Chunk>,
    state: Arc<DisplayState>,
    outcome: mpsc::Receiver<Result<()>>,
}

struct ChunkSender {
    chunks: mpsc::SyncSender<Chunk>,
    state: Arc<DisplayState>,
    /// Once a chunk is missed, those after it mean nothing.
    has_gap: bool,
}

impl Sink for ChunkSender {
    fn append(&mut self, chunk: Chunk) -> Result<()> {
        self.has_gap = self.has_gap || self.chunks.try_send(chunk).is_err();
        Ok(())
    }

    fn wants_more(&self) -> bool {
        !(self.has_gap
            || self.state.is_closed.load(Relaxed)
            || self.state.wants_restart.load(Relaxed))
    }
}

impl Display {
    /// The terminal is left alone until the first chunk, so that a failure to start reads as usual.
    pub fn start(length: Duration, rules: Rules) -> Result<Self> {
        let ((chunks, arriving), (report_outcome, outcome)) =
            (mpsc::sync_channel(MAX_QUEUED_CHUNKS), mpsc::channel());
        let state = Arc::<DisplayState>::default();
        let shared = Arc::clone(&state);
        std::thread::Builder::new().spawn(move || {
            let run = || show(&arriving, Window::new(length, rules), &shared);
            let shown = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
            shared.is_closed.store(true, Relaxed);
            let _ = report_outcome
                .send(shown.unwrap_or_else(|_| Err(anyhow::anyhow!("the display failed"))));
        })?;
        Ok(Self { chunks, state, outcome })
    }

    /// For one recording.
    pub fn feed(&self) -> Box<dyn Sink> {
        self.state.wants_restart.store(false, Relaxed);
        Box::new(ChunkSender {
            chunks: self.chunks.clone(),
            state: Arc::clone(&self.state),
            has_gap: false,
        })
    }

    pub fn is_open(&self) -> bool {
        !self.state.is_closed.load(Relaxed)
    }

    /// Gives the terminal back.
    pub fn close(self) -> Result<()> {
        drop(self.chunks);
        self.outcome.recv_timeout(CLOSE_TIMEOUT).unwrap_or(Ok(()))
    }
}

fn show(chunks: &mpsc::Receiver<Chunk>, mut window: Window, state: &DisplayState) -> Result<()> {
    let Ok(first) = chunks.recv() else { return Ok(()) };
    window.add(first)?;
    let mut terminal = ratatui::try_init().context("can't use the terminal")?;
    let mut run = || {
        let (mut app, mut is_stale) = (App::default(), true);
        loop {
            if std::mem::take(&mut is_stale) {
                app.refresh(&window)?;
                terminal.draw(|frame| app.draw(frame))?;
            }
            if event::poll(POLL)? {
                is_stale = true;
                if let Event::Key(key) = event::read()?
                    && app.press(key).is_break()
                {
                    return Ok(());
                }
            }
            loop {
                match chunks.try_recv() {
                    Ok(chunk) => window.add(chunk)?,
                    Err(mpsc::TryRecvError::Empty) => break,
                    Err(mpsc::TryRecvError::Disconnected) => return Ok(()),
                }
                state.wants_restart.store(window.is_full(), Relaxed);
                is_stale |= app.note_new_chunk();
            }
        }
    };
    let shown = run();
    let _ = ratatui::try_restore();
    shown
}
