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
const PATIENCE: Duration = Duration::from_secs(3);
/// A display that falls this far behind, as on a stopped terminal, has the recording start afresh.
const CHUNKS_IN_HAND: usize = 60;

#[derive(Default)]
struct Wishes {
    is_closed: AtomicBool,
    wants_fresh_start: AtomicBool,
}

pub struct Display {
    chunks: mpsc::SyncSender<Chunk>,
    wishes: Arc<Wishes>,
    outcome: mpsc::Receiver<Result<()>>,
}

struct Feed {
    chunks: mpsc::SyncSender<Chunk>,
    wishes: Arc<Wishes>,
    /// Once a chunk is missed, those after it mean nothing.
    has_gap: bool,
}

impl Sink for Feed {
    fn append(&mut self, chunk: Chunk) -> Result<()> {
        self.has_gap = self.has_gap || self.chunks.try_send(chunk).is_err();
        Ok(())
    }

    fn wants_more(&self) -> bool {
        !(self.has_gap
            || self.wishes.is_closed.load(Relaxed)
            || self.wishes.wants_fresh_start.load(Relaxed))
    }
}

impl Display {
    /// The terminal is left alone until the first chunk, so that a failure to start reads as usual.
    pub fn start(length: Duration, rules: Rules) -> Result<Self> {
        let ((chunks, arriving), (tell, outcome)) =
            (mpsc::sync_channel(CHUNKS_IN_HAND), mpsc::channel());
        let wishes = Arc::<Wishes>::default();
        let shared = Arc::clone(&wishes);
        std::thread::Builder::new().spawn(move || {
            let run = || show(&arriving, Window::new(length, rules), &shared);
            let shown = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
            shared.is_closed.store(true, Relaxed);
            let _ = tell.send(shown.unwrap_or_else(|_| Err(anyhow::anyhow!("the display failed"))));
        })?;
        Ok(Self { chunks, wishes, outcome })
    }

    /// For one recording.
    pub fn feed(&self) -> Box<dyn Sink> {
        self.wishes.wants_fresh_start.store(false, Relaxed);
        Box::new(Feed {
            chunks: self.chunks.clone(),
            wishes: Arc::clone(&self.wishes),
            has_gap: false,
        })
    }

    pub fn is_open(&self) -> bool {
        !self.wishes.is_closed.load(Relaxed)
    }

    /// Gives the terminal back.
    pub fn close(self) -> Result<()> {
        drop(self.chunks);
        self.outcome.recv_timeout(PATIENCE).unwrap_or(Ok(()))
    }
}

fn show(chunks: &mpsc::Receiver<Chunk>, mut window: Window, wishes: &Wishes) -> Result<()> {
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
                wishes.wants_fresh_start.store(window.is_full(), Relaxed);
                is_stale |= app.note_news();
            }
        }
    };
    let shown = run();
    let _ = ratatui::try_restore();
    shown
}
