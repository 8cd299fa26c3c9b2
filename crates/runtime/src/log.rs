//! An extension's log: the newest lines of its calls, in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_protocol::control::LogLine;
use tenon_store::engine::Share;

use crate::Rate;

/// A longer line is cut.
const LINE_BYTES: usize = 1024;

/// What a line costs besides its text.
const LINE_OVERHEAD_BYTES: usize = 64;

/// How many lines a log keeps, and how many when the memory for logs is short.
const KEPT_LINES: usize = 1000;
const LEAST_LINES: usize = 4;

/// The lines of one attempt. They reach the log only if it is the call's last.
#[derive(Default)]
pub struct Lines(VecDeque<String>);

impl Lines {
    pub fn add(&mut self, text: &[u8]) {
        if self.0.len() == KEPT_LINES {
            self.0.pop_front();
        }
        self.0.push_back(String::from_utf8_lossy(&text[..text.len().min(LINE_BYTES)]).into_owned());
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The most that they may take.
    pub fn memory_bytes(&self) -> usize {
        self.0.len() * LINE_BYTES
    }
}

/// What all logs of a tenant draw on.
pub struct Paper {
    pub rate: Rate,
    pub memory: Share,
}

pub struct Log {
    paper: Arc<Paper>,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    lines: VecDeque<LogLine>,
    next_number: u64,
    /// How many lines the rate has refused since the last that it let through, and the latest.
    dropped: Option<(u64, LogLine)>,
}

impl Log {
    pub fn new(paper: &Arc<Paper>) -> Arc<Self> {
        Arc::new(Self { paper: paper.clone(), kept: Mutex::default() })
    }

    #[cold]
    pub fn append(&self, function: &str, at_ms: u64, lines: Lines, bytes_per_sec: u64) {
        let mut kept = self.kept.lock();
        for text in lines.0 {
            let line = LogLine { number: 0, at_ms, function: function.to_owned(), text };
            if self.paper.rate.try_take(cost(&line) as u64, bytes_per_sec) {
                let notice = kept.dropped.take().map(notice_of);
                notice.into_iter().chain([line]).for_each(|line| self.keep(&mut kept, line));
            } else {
                kept.dropped =
                    Some((kept.dropped.as_ref().map_or(1, |(count, _)| count + 1), line));
            }
        }
    }

    /// Those from the one numbered `from` on.
    pub fn lines(&self, from: u64) -> Vec<LogLine> {
        let kept = self.kept.lock();
        let notice =
            kept.dropped.clone().map(|it| LogLine { number: kept.next_number, ..notice_of(it) });
        kept.lines.iter().chain(&notice).filter(|line| line.number >= from).cloned().collect()
    }

    fn keep(&self, Kept { lines, next_number, .. }: &mut Kept, mut line: LogLine) {
        (line.number, *next_number) = (*next_number, *next_number + 1);
        let memory = &self.paper.memory;
        memory.add(cost(&line));
        lines.push_back(line);
        while lines.len() > KEPT_LINES
            || (lines.len() > LEAST_LINES && memory.held() > memory.limit())
        {
            memory.add(-cost(&lines.pop_front().expect("there are several")));
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.paper.memory.add(-self.kept.get_mut().lines.iter().map(cost).sum::<i64>());
    }
}

fn notice_of((count, latest): (u64, LogLine)) -> LogLine {
    LogLine { text: format!("[lines dropped at the quota on log output: {count}]"), ..latest }
}

fn cost(line: &LogLine) -> i64 {
    (line.function.len() + line.text.len() + LINE_OVERHEAD_BYTES) as i64
}
