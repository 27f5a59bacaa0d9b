//! What `top` shows, and what its keys do.

use super::flame::Flame;
use super::window::Window;
use anyhow::Result;
use hotwait_capture::ThreadId;
use hotwait_capture::schema::Thread;
use hotwait_report::model::{NO_CONTAINER, Profile, StackView, ThreadActivity, process_name};
use hotwait_report::render::{Screen, Table};
use hotwait_report::views::functions::{Functions, function_table};
use hotwait_report::views::heading::heading;
use hotwait_report::views::locks::{Locks, lock_table};
use hotwait_report::views::stalls::{Stalls, stall_table};
use hotwait_text::printable;
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Text};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::ops::ControlFlow;

const TABS: [&str; 4] = ["functions", "stalls", "locks", "flame graph"];
const VIEWS: [StackView; 5] =
    [StackView::Cpu, StackView::OffCpu, StackView::Wall, StackView::Wakers, StackView::Tasks];
const MAX_ROWS: usize = 500;
const NOTHING: &str = "Nothing of this kind yet.";
const ALL: &str = "all";

/// A process's name and pid, or a container.
type Group = (String, Option<u32>);

#[derive(Default)]
enum Body {
    #[default]
    Nothing,
    Table(Table, &'static str),
    Flame,
}

#[derive(Default)]
pub struct App {
    tab: usize,
    view: usize,
    by_container: bool,
    is_paused: bool,
    /// The arrows move in the body, and not among the groups.
    is_in_body: bool,
    scroll: usize,
    selected: Option<Group>,
    flame: Flame,
    has_new_chunk: bool,
    is_outdated: bool,
    profile: Option<Profile>,
    heading: Vec<String>,
    /// With the mean number of their threads that ran, and that stalled.
    groups: Vec<(Group, [f64; 2])>,
    body: Body,
}

impl App {
    /// Returns whether the screen is to change.
    pub fn note_new_chunk(&mut self) -> bool {
        self.has_new_chunk = true;
        !self.is_paused
    }

    pub fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        let is_in_flame = self.is_in_body && matches!(self.body, Body::Flame);
        let before = (self.tab, self.view, self.by_container, self.selected.clone());
        match key.code {
            KeyCode::Char('q') => return ControlFlow::Break(()),
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => {
                return ControlFlow::Break(());
            }
            KeyCode::Char(digit @ '1'..='4') => self.tab = digit as usize - '1' as usize,
            KeyCode::Char('v') => self.view = (self.view + 1) % VIEWS.len(),
            KeyCode::Char('g') => (self.by_container, self.selected) = (!self.by_container, None),
            KeyCode::Char(' ') => self.is_paused = !self.is_paused,
            KeyCode::Tab | KeyCode::BackTab => self.is_in_body = !self.is_in_body,
            code if is_in_flame => self.flame.press(code),
            KeyCode::Up => self.step(-1),
            KeyCode::Down => self.step(1),
            KeyCode::PageUp => self.step(-10),
            KeyCode::PageDown => self.step(10),
            KeyCode::Esc => self.selected = None,
            _ => {}
        }
        if before != (self.tab, self.view, self.by_container, self.selected.clone()) {
            (self.is_outdated, self.scroll, self.flame) = (true, 0, Flame::default());
        }
        ControlFlow::Continue(())
    }

    pub fn refresh(&mut self, window: &Window) -> Result<()> {
        if self.profile.is_none() || self.has_new_chunk && !self.is_paused {
            (self.profile, self.has_new_chunk, self.is_outdated) =
                (Some(window.profile()?), false, true);
        }
        let (Some(profile), true) = (&mut self.profile, std::mem::take(&mut self.is_outdated))
        else {
            return Ok(());
        };
        let group_of = |profile: &Profile, thread: &Thread| match self.by_container {
            true => (profile.container_of(thread).unwrap_or(NO_CONTAINER.to_owned()), None),
            false => (process_name(thread), Some(thread.pid)),
        };
        profile.select(|_, _| true);
        self.heading = heading(profile);
        self.groups = groups(profile, group_of, self.selected.clone());
        if let Some(selected) = &self.selected {
            profile.select(|profile, thread| group_of(profile, thread) == *selected);
        }
        let stacks = || profile.stacks(VIEWS[self.view], &[]);
        self.body = match self.tab {
            0 => Body::Table(function_table(&Functions::of(profile, &stacks()), MAX_ROWS), NOTHING),
            1 => Body::Table(
                stall_table(">STALLED", &Stalls::of(profile).stalls, MAX_ROWS),
                "No thread stalled.",
            ),
            2 => Body::Table(
                lock_table(&Locks::of(profile), MAX_ROWS),
                "No thread waited for a mutex, a rwlock, a GIL or a kernel lock. Go's and tokio's locks are not shown.",
            ),
            _ => match stacks() {
                stacks if stacks.total_ns() == 0 => Body::Table(Table::new(&[]), NOTHING),
                stacks => {
                    self.flame.show(stacks.sorted());
                    Body::Flame
                }
            },
        };
        Ok(())
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        let screen = Screen { width: usize::from(area.width).max(1), ..Screen::default() };
        let heading = screen.wrap(&self.heading, "  ");
        let group_rows = (self.groups.len() as u16).saturating_add(2).min((area.height / 4).max(3));
        let heights = [heading.len() as u16 + 1, group_rows + 1, 1].map(Constraint::Length);
        let [top, groups, tabs, body, keys] = Layout::vertical([
            heights[0],
            heights[1],
            heights[2],
            Constraint::Fill(1),
            Constraint::Length(1),
        ])
        .areas(area);
        frame.render_widget(Text::from_iter(heading), top);
        self.draw_groups(frame, Rect { height: groups.height.saturating_sub(1), ..groups }, screen);
        frame.render_widget(self.tabs(), tabs);
        match &self.body {
            Body::Table(table, if_empty) => {
                let lines = table.lines(screen);
                self.scroll = self.scroll.min(lines.len().saturating_sub(body.height.into()));
                let empty = || Text::from_iter(screen.wrap(&[(*if_empty).to_owned()], " "));
                frame.render_widget(
                    if lines.len() > 1 { scrolled(lines, self.scroll, None) } else { empty() },
                    body,
                );
            }
            Body::Flame => self.flame.draw(body, frame.buffer_mut(), self.is_in_body),
            Body::Nothing => {}
        }
        let moves = match (self.is_in_body, &self.body) {
            (false, _) => "↑↓ choose  Tab go below",
            (true, Body::Flame) => "←↑↓→ move  Enter zoom  Esc out  Tab",
            (true, _) => "↑↓ scroll  Tab go above",
        };
        frame.render_widget(format!("q quit  {moves}  g group  v view  Space pause").dim(), keys);
    }

    fn step(&mut self, by: isize) {
        if self.is_in_body {
            self.scroll = self.scroll.saturating_add_signed(by);
        } else {
            let row = self.selected_row().saturating_add_signed(by).min(self.groups.len());
            self.selected = row.checked_sub(1).map(|index| self.groups[index].0.clone());
        }
    }

    /// The first row is that of all.
    fn selected_row(&self) -> usize {
        self.groups
            .iter()
            .position(|(group, _)| Some(group) == self.selected.as_ref())
            .map_or(0, |index| index + 1)
    }

    fn draw_groups(&self, frame: &mut Frame, area: Rect, screen: Screen) {
        let mut table = Table::new(&[
            ">RUNNING",
            ">STALLED",
            ">PID",
            if self.by_container { "CONTAINER" } else { "PROCESS" },
        ]);
        let all = (
            (ALL.to_owned(), None),
            [0, 1].map(|side| self.groups.iter().fold(0.0, |sum, it| sum + it.1[side])),
        );
        let row = |((name, pid), [running, stalled]): &(Group, [f64; 2])| {
            vec![
                format!("{running:.2}"),
                format!("{stalled:.2}"),
                pid.map(|pid| pid.to_string()).unwrap_or_default(),
                printable(name),
            ]
        };
        table.add_some([&all].into_iter().chain(&self.groups).map(row), usize::MAX);
        let selected = self.selected_row();
        let scroll = (selected + 2).saturating_sub(area.height.into());
        frame.render_widget(scrolled(table.lines(screen), scroll, Some(selected)), area);
    }

    fn tabs(&self) -> Line<'static> {
        let tab = |(index, name)| {
            let label = format!(" {} {name} ", index + 1);
            if index == self.tab { label.reversed() } else { label.into() }
        };
        let view =
            [0, 3].contains(&self.tab).then(|| format!("  {}", VIEWS[self.view].title()).bold());
        let paused = self.is_paused.then(|| "  paused".bold());
        TABS.into_iter().enumerate().map(tab).chain(view).chain(paused).collect()
    }
}

/// The headings stay.
fn scrolled(lines: Vec<String>, scroll: usize, selected: Option<usize>) -> Text<'static> {
    let mut lines = lines.into_iter();
    let headings = lines.next().map(|line| Line::from(line).bold());
    let row = |(index, line): (usize, String)| match line.get(1..) {
        Some(rest) if Some(index) == selected => Line::from(format!(">{rest}")).reversed(),
        _ => Line::from(line),
    };
    headings.into_iter().chain(lines.enumerate().skip(scroll).map(row)).collect()
}

/// The busiest first. `kept` is among them even if it did nothing.
fn groups(
    profile: &Profile,
    group_of: impl Fn(&Profile, &Thread) -> Group,
    kept: Option<Group>,
) -> Vec<(Group, [f64; 2])> {
    let mut by_thread = FxHashMap::<ThreadId, [u64; 2]>::default();
    profile.for_each_event(StackView::Wall, |event| {
        by_thread.entry(event.thread).or_default()
            [usize::from(event.activity() != ThreadActivity::Running)] += event.ns;
    });
    let mut sums: FxHashMap<Group, [u64; 2]> =
        kept.into_iter().map(|group| (group, [0, 0])).collect();
    for (thread, [running_ns, stalled_ns]) in by_thread {
        let sum = sums.entry(group_of(profile, profile.thread(thread))).or_default();
        *sum = [sum[0] + running_ns, sum[1] + stalled_ns];
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_cached_key(|(group, [running_ns, stalled_ns])| {
        (Reverse(running_ns + stalled_ns), group.clone())
    });
    let length_ns = (profile.range.end - profile.range.start).max(1) as f64;
    sums.into_iter().map(|(group, ns)| (group, ns.map(|ns| ns as f64 / length_ns))).collect()
}
