//! Sequences, and the ragged batch of their tokens that one step runs on.

use opdock::{Result, Tensor};
use std::iter::repeat;
use std::ops::{Range, RangeFrom};

/// The tokens in a page of the cache.
pub const PAGE: usize = 16;

/// A prompt, and the answer so far.
pub struct Sequence {
    pub tokens: Vec<i64>,
    prompt_length: usize,
    cached: usize,
    pages: Vec<usize>,
}

impl Sequence {
    pub fn new(prompt: Vec<i64>) -> Self {
        Self { prompt_length: prompt.len(), tokens: prompt, cached: 0, pages: Vec::new() }
    }

    pub fn answer(&self) -> &[i64] {
        &self.tokens[self.prompt_length..]
    }
}

/// The tokens of several sequences, end to end.
pub struct Batch {
    pub ids: Tensor,
    pub positions: Tensor,
    /// Where each token goes in its page of the cache.
    pub slots: Tensor,
    /// Each page that is written, with the tokens that go there.
    pub writes: Vec<(usize, Range<usize>)>,
    /// Where each sequence starts, and then where the last one ends.
    pub starts: Tensor,
    /// Where each sequence's last token is.
    pub lasts: Tensor,
    /// Each sequence's pages, padded to the longest.
    pub pages: Tensor,
}

impl Batch {
    /// Takes the tokens that are not yet in the cache, and gives them pages.
    pub fn next(sequences: &mut [&mut Sequence], free: &mut RangeFrom<usize>) -> Result<Self> {
        let width =
            sequences.iter().map(|each| each.tokens.len().div_ceil(PAGE)).fold(0, usize::max);
        let [mut ids, mut positions, mut slots, mut lasts, mut table] = [const { Vec::new() }; 5];
        let (mut starts, mut writes) = (vec![0], Vec::<(_, Range<_>)>::new());
        for Sequence { tokens, cached, pages, .. } in sequences.iter_mut().map(|each| &mut **each) {
            pages.extend(free.take(tokens.len().div_ceil(PAGE) - pages.len()));
            for at in *cached..tokens.len() {
                match writes.last_mut() {
                    Some((page, written)) if *page == pages[at / PAGE] => written.end += 1,
                    _ => writes.push((pages[at / PAGE], ids.len()..ids.len() + 1)),
                }
                ids.push(tokens[at]);
                positions.push(at as i64);
                slots.push((at % PAGE) as i64);
            }
            *cached = tokens.len();
            starts.push(ids.len() as i64);
            lasts.push(ids.len() as i64 - 1);
            table.extend(pages.iter().map(|&page| page as i64).chain(repeat(0)).take(width));
        }
        let vector = |items: Vec<i64>| {
            let length = items.len();
            Tensor::from_vec(items, &[length])
        };
        Ok(Self {
            ids: vector(ids)?,
            positions: vector(positions)?,
            slots: vector(slots)?,
            writes,
            starts: vector(starts)?,
            lasts: vector(lasts)?,
            pages: Tensor::from_vec(table, &[sequences.len(), width])?,
        })
    }
}
