//! Every call stack that has occurred, each as a node with its caller's for a parent.

use rustc_hash::FxHashMap;

use crate::follow::FunctionId;

/// A parent's is lower than its children's.
pub(crate) type NodeId = usize;

pub(crate) struct Node {
    /// `None` for that of a process's name.
    pub(crate) parent: Option<NodeId>,
    pub(crate) function: FunctionId,
    /// For the client to count in.
    pub(crate) weight: u64,
    /// The child that was last asked for, which mostly is again.
    last_child: Option<(FunctionId, NodeId)>,
}

#[derive(Default)]
pub(crate) struct Tree {
    pub(crate) nodes: Vec<Node>,
    children: FxHashMap<(Option<NodeId>, FunctionId), NodeId>,
}

impl Tree {
    /// Text and pictures have one frame for all above this depth. A runaway recursion would make terabytes of them.
    pub(crate) const SHOWN_DEPTH: usize = 1000;
    pub(crate) const DEEPER: &str = "[deeper]";

    #[inline]
    pub(super) fn child(&mut self, parent: Option<NodeId>, function: FunctionId) -> NodeId {
        match parent.and_then(|parent| self.nodes[parent].last_child) {
            Some((last, child)) if last == function => child,
            _ => self.other_child(parent, function),
        }
    }

    fn other_child(&mut self, parent: Option<NodeId>, function: FunctionId) -> NodeId {
        let child = *self.children.entry((parent, function)).or_insert_with(|| {
            self.nodes.push(Node { parent, function, weight: 0, last_child: None });
            self.nodes.len() - 1
        });
        parent.into_iter().for_each(|parent| self.nodes[parent].last_child = Some((function, child)));
        child
    }

    /// Each node's weight with that of all below it.
    pub(crate) fn totals(&self) -> Vec<u64> {
        let mut totals: Vec<_> = self.nodes.iter().map(|node| node.weight).collect();
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                totals[parent] += totals[id];
            }
        }
        totals
    }

    /// Visits the nodes whose total is not 0, depth first and with children in the order of `key`. Each comes
    /// with its depth and its total.
    pub(crate) fn walk<Key: Ord>(
        &self,
        key: impl Fn(FunctionId) -> Key,
    ) -> impl Iterator<Item = (usize, &Node, u64)> {
        let totals = self.totals();
        let mut order: Vec<_> = (0..self.nodes.len()).filter(|&id| totals[id] != 0).collect();
        order.sort_by_cached_key(|&id| (self.nodes[id].parent, key(self.nodes[id].function)));
        let children = move |parent: Option<NodeId>, depth: usize, waiting: &mut Vec<_>| {
            let first = order.partition_point(|&id| self.nodes[id].parent < parent);
            let count = order[first..].partition_point(|&id| self.nodes[id].parent == parent);
            waiting.extend(order[first..first + count].iter().rev().map(|&id| (depth, id)));
        };
        let mut waiting = Vec::new();
        children(None, 0, &mut waiting);
        std::iter::from_fn(move || {
            let (depth, id) = waiting.pop()?;
            children(Some(id), depth + 1, &mut waiting);
            Some((depth, &self.nodes[id], totals[id]))
        })
    }
}
