//! Splits a byte stream at line feeds, in bounded memory.

#[derive(Debug, PartialEq)]
pub enum Frame<'a> {
    Line(&'a [u8]),
    /// A line over the limit, which was dropped.
    TooLong,
}

/// After a long line, the buffer shrinks back to this.
const KEPT_CAPACITY_BYTES: usize = 2 * 1024 * 1024;

pub struct Framer {
    max_bytes: usize,
    unfinished: Vec<u8>,
    overflowed: bool,
}

impl Framer {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, unfinished: Vec::new(), overflowed: false }
    }

    pub fn push(&mut self, chunk: &[u8], mut each: impl FnMut(Frame)) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', chunk) {
            let piece = &chunk[start..end];
            start = end + 1;
            if self.unfinished.is_empty() && !self.overflowed && piece.len() <= self.max_bytes {
                each(Frame::Line(piece));
            } else {
                self.hold(piece);
                self.finish(&mut each);
            }
        }
        self.hold(&chunk[start..]);
    }

    /// Emits the unfinished line, as at the end of a stream that lacks its last line feed.
    pub fn finish(&mut self, mut each: impl FnMut(Frame)) {
        if std::mem::take(&mut self.overflowed) {
            each(Frame::TooLong);
        } else if !self.unfinished.is_empty() {
            each(Frame::Line(&self.unfinished));
        }
        self.unfinished.clear();
        self.unfinished.shrink_to(KEPT_CAPACITY_BYTES);
    }

    fn hold(&mut self, piece: &[u8]) {
        self.overflowed |= self.unfinished.len() + piece.len() > self.max_bytes;
        if self.overflowed {
            self.unfinished = Vec::new();
        } else {
            self.unfinished.extend_from_slice(piece);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn chunk_borders_change_nothing(lines in proptest::collection::vec("[a-zé\r]{1,12}", 0..12), size in 1usize..30) {
            let mut framer = Framer::new(10);
            let mut framed = Vec::new();
            let mut collect = |frame: Frame| framed.push(match frame {
                Frame::Line(line) => Some(String::from_utf8(line.to_vec()).unwrap()),
                Frame::TooLong => None,
            });
            lines.join("\n").as_bytes().chunks(size).for_each(|chunk| framer.push(chunk, &mut collect));
            framer.finish(&mut collect);
            let expected: Vec<_> = lines.into_iter().map(|line| (line.len() <= 10).then_some(line)).collect();
            assert_eq!(framed, expected);
        }
    }
}
