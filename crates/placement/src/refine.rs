//! Moves vertices between two parts at a time, in the manner of Fiduccia and Mattheyses, to give each part
//! its exact size and to lower the weight between them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::graph::{Graph, Parts};

/// How many moves a pass makes past its best state, at most.
const PATIENCE: usize = 200;
/// How often refining may look at each edge, and at least in all. It counts work, not time, to be repeatable.
const EFFORT: (usize, usize) = (20, 40_000_000);

pub struct Refiner<'a> {
    graph: &'a Graph,
    pub parts: Parts,
    pub members: Vec<Vec<u32>>,
    /// For each vertex that may still move in this pass, the crossing weight that its move would save.
    gains: Vec<Option<i64>>,
    edges_seen: usize,
}

impl<'a> Refiner<'a> {
    pub fn new(graph: &'a Graph, parts: Parts, count: usize) -> Self {
        let mut members = vec![Vec::new(); count];
        parts.iter().zip(0..).for_each(|(&part, vertex)| members[part as usize].push(vertex));
        Self { graph, gains: vec![None; parts.len()], parts, members, edges_seen: 0 }
    }

    /// One pass, which leaves `size` vertices in the first of the pair. Returns whether any moved.
    pub fn trade(&mut self, pair: [u32; 2], size: usize) -> bool {
        let mut queues = [0, 1].map(|side| self.queue(pair[side], pair[1 - side]));
        let mut excess = queues[0].len() as isize - size as isize;
        let patience = PATIENCE.min(queues[0].len().max(queues[1].len()));
        let (mut moved, mut saved) = (Vec::new(), 0);
        // What the best state of the right size saves, and how many moves lead to it.
        let mut best = (excess == 0).then_some((0, 0));
        while best.is_none_or(|(_, moves)| moved.len() < moves + patience) {
            let tops = queues.each_mut().map(|queue| self.top(queue));
            let side = usize::from(if excess == 0 { tops[1] > tops[0] } else { excess < 0 });
            let Some((gain, _, vertex)) = tops[side] else { break };
            moved.push(vertex);
            self.shift(vertex as usize, pair, 1 - side, moved.len() as u32, &mut queues);
            saved += gain;
            excess += if side == 0 { -1 } else { 1 };
            if excess == 0 && best.is_none_or(|(most, _)| saved > most) {
                best = Some((saved, moved.len()));
            }
        }
        let kept = best.map_or(0, |(_, moves)| moves);
        moved[kept..].iter().for_each(|&vertex| self.parts[vertex as usize] ^= pair[0] ^ pair[1]);
        for vertex in pair.map(|part| std::mem::take(&mut self.members[part as usize])).into_iter().flatten()
        {
            self.gains[vertex as usize] = None;
            self.members[self.parts[vertex as usize] as usize].push(vertex);
        }
        kept > 0
    }

    fn queue(&mut self, from: u32, to: u32) -> Queue {
        let offer = |&vertex: &u32| {
            let effect = |(neighbour, weight): (usize, i64)| {
                weight * (i64::from(self.parts[neighbour] == to) - i64::from(self.parts[neighbour] == from))
            };
            let gain = self.graph.edges(vertex as usize).map(effect).sum();
            self.gains[vertex as usize] = Some(gain);
            self.edges_seen += self.graph.span(vertex as usize).len() + 1;
            (gain, 0, vertex)
        };
        self.members[from as usize].iter().map(offer).collect()
    }

    /// The best offer that still stands.
    fn top(&self, queue: &mut Queue) -> Option<Offer> {
        while queue.peek().is_some_and(|&(gain, _, vertex)| self.gains[vertex as usize] != Some(gain)) {
            queue.pop();
        }
        queue.peek().copied()
    }

    fn shift(&mut self, vertex: usize, pair: [u32; 2], to: usize, now: u32, queues: &mut [Queue; 2]) {
        (self.parts[vertex], self.gains[vertex]) = (pair[to], None);
        self.edges_seen += self.graph.span(vertex).len();
        for (neighbour, weight) in self.graph.edges(vertex) {
            if let Some(gain) = &mut self.gains[neighbour] {
                let side = usize::from(self.parts[neighbour] == pair[1]);
                *gain += if side == to { -2 * weight } else { 2 * weight };
                queues[side].push((*gain, now, neighbour as u32));
            }
        }
    }

    /// The pairs of parts with edges between them and at least one `unsettled`, the heaviest first.
    fn pairs(&self, unsettled: &[bool]) -> Vec<[u32; 2]> {
        let mut pairs = Vec::new();
        for (members, part) in self.members.iter().zip(0..) {
            let mut weights = BTreeMap::<u32, i64>::new();
            for (neighbour, weight) in members.iter().flat_map(|&vertex| self.graph.edges(vertex as usize)) {
                let other = self.parts[neighbour];
                if other > part && (unsettled[part as usize] || unsettled[other as usize]) {
                    *weights.entry(other).or_default() += weight;
                }
            }
            pairs.extend(weights.into_iter().map(|(other, weight)| (Reverse(weight), [part, other])));
        }
        pairs.sort_unstable();
        pairs.into_iter().map(|pair| pair.1).collect()
    }
}

/// A gain, when it was worked out, and the vertex. Preferring the latest keeps moves next to each other.
type Offer = (i64, u32, u32);
type Queue = BinaryHeap<Offer>;

/// Parts of the same sizes. They are the same parts unless less weight crosses.
pub fn refined(graph: &Graph, parts: Parts) -> Parts {
    let count = parts.iter().max().map_or(0, |&last| last as usize + 1);
    let (mut refiner, mut unsettled) = (Refiner::new(graph, parts, count), vec![true; count]);
    let effort = (EFFORT.0 * graph.neighbours.len()).max(EFFORT.1);
    while unsettled.contains(&true) && refiner.edges_seen < effort {
        let pairs = refiner.pairs(&unsettled);
        refiner.edges_seen += graph.neighbours.len();
        unsettled.fill(false);
        for pair in pairs {
            if refiner.edges_seen < effort && refiner.trade(pair, refiner.members[pair[0] as usize].len()) {
                pair.iter().for_each(|&part| unsettled[part as usize] = true);
            }
        }
    }
    refiner.parts
}
