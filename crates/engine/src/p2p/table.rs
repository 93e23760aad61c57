//! The slots, and the requests by which the application knows them.

use mpi::Request;
use rustc_hash::FxHashMap;

use super::slot::{History, Id, Naming, Owner, Slot, State, Work};

#[derive(Default)]
pub struct Table {
    slots: Vec<Slot>,
    ids: FxHashMap<Request, Id>,
    /// Vacant slots that have a generalised request, and those that have none.
    named: Vec<Id>,
    unnamed: Vec<Id>,
    /// How many generalised requests there are.
    pub names: usize,
}

impl std::ops::Index<Id> for Table {
    type Output = Slot;

    #[inline(always)]
    fn index(&self, id: Id) -> &Slot {
        &self.slots[id.0 as usize]
    }
}

impl std::ops::IndexMut<Id> for Table {
    #[inline(always)]
    fn index_mut(&mut self, id: Id) -> &mut Slot {
        &mut self.slots[id.0 as usize]
    }
}

impl Table {
    /// A persistent request brings its own name.
    #[inline]
    pub fn insert(&mut self, owner: Owner, work: Work) -> Id {
        let named = (owner != Owner::Application).then(|| self.named.pop()).flatten();
        let id = named.or_else(|| self.unnamed.pop()).unwrap_or_else(|| {
            self.slots.push(Slot::default());
            Id(self.slots.len() as u32 - 1)
        });
        let slot = &mut self[id];
        (slot.owner, slot.work, slot.history) = (owner, work, History::default());
        (slot.inner, slot.batched) = Default::default();
        id
    }

    #[inline]
    pub fn remove(&mut self, id: Id) -> Work {
        match self[id].naming {
            Naming::Generalised => self.named.push(id),
            _ => {
                self.unname(id);
                self.unnamed.push(id);
            }
        }
        self[id].owner = Owner::Nobody;
        std::mem::take(&mut self[id].work)
    }

    pub fn name(&mut self, id: Id, handle: Request, naming: Naming) {
        (self[id].handle, self[id].naming) = (Some(handle), naming);
        self.names += usize::from(naming == Naming::Generalised);
        self.ids.insert(handle, id);
    }

    pub fn unname(&mut self, id: Id) {
        let (handle, naming) = (std::mem::take(&mut self[id].handle), std::mem::take(&mut self[id].naming));
        // The library may have given the handle of a freed request to another by now.
        if let Some(handle) = handle.filter(|handle| self.ids.get(handle) == Some(&id)) {
            self.ids.remove(&handle);
        }
        self.names -= usize::from(naming == Naming::Generalised);
    }

    /// The slot of a request that the application holds. It is quick to find if it is `likely`.
    #[inline(always)]
    pub fn find(&self, handle: Request, likely: Id) -> Option<Id> {
        let guess = self.slots.get(likely.0 as usize).filter(|slot| slot.handle == Some(handle));
        let (id, slot) = match guess {
            Some(slot) => (likely, slot),
            None => self.ids.get(&handle).map(|id| (*id, &self[*id]))?,
        };
        (slot.state != State::Inactive || slot.naming == Naming::Persistent).then_some(id)
    }

    #[inline]
    pub fn get(&self, id: Id) -> Option<&Slot> {
        self.slots.get(id.0 as usize)
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> + use<> {
        (0..self.slots.len() as u32).map(Id)
    }
}
