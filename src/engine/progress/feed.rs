//! The last few things that a run did, for the live display.

use std::collections::VecDeque;

use crate::run::{FeedKind, FeedLine, text};

const ITEMS: usize = 6;
const ITEM_BYTES: usize = 400;

struct Item {
    kind: FeedKind,
    text: String,
    tool_id: String,
}

#[derive(Default)]
pub struct Feed(VecDeque<Item>);

impl Feed {
    pub fn add(&mut self, kind: FeedKind, text: &str, tool_id: &str) {
        if self.0.len() == ITEMS {
            self.0.pop_front();
        }
        self.0.push_back(Item { kind, text: text::head(text, ITEM_BYTES).to_owned(), tool_id: tool_id.to_owned() });
    }

    /// Keeps the tail of text that arrives in pieces.
    pub fn stream(&mut self, kind: FeedKind, piece: &str) {
        if self.0.back().is_none_or(|item| item.kind != kind) {
            self.add(kind, "", "");
        }
        if let Some(item) = self.0.back_mut() {
            item.text.push_str(text::tail(piece, ITEM_BYTES));
            if item.text.len() > 4 * ITEM_BYTES {
                item.text.drain(..item.text.len() - text::tail(&item.text, ITEM_BYTES).len());
            }
        }
    }

    pub fn tool_ended(&mut self, id: &str, ok: bool) {
        if let Some(item) = self.0.iter_mut().rfind(|item| item.kind == FeedKind::ToolRunning && item.tool_id == id) {
            item.kind = if ok { FeedKind::ToolDone } else { FeedKind::ToolFailed };
        }
    }

    pub fn latest(&self) -> Option<FeedKind> {
        self.0.back().map(|item| item.kind)
    }

    pub fn lines(&self) -> Vec<FeedLine> {
        let line = |item: &Item| FeedLine {
            kind: item.kind,
            mark: item.kind.mark(),
            text: text::one_line(text::tail(&item.text, 4 * ITEM_BYTES), usize::MAX),
        };
        self.0.iter().map(line).filter(|line| !line.text.is_empty()).collect()
    }
}
