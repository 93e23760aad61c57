//! Vectors of bytes, attributes, communicators, and collectives in which the other rank gives what this one does.

use std::collections::HashMap;
use std::ffi::c_int;

use mpi::abi;

use crate::LIBRARY;
use crate::word::{Word, handle};

const NODE: c_int = 0x4400_0002;
const COPY_OF_WORLD: c_int = 0x4400_0003;
const FIRST_VECTOR: c_int = 0x8c00_0000_u32 as c_int;
const OWN_HANDLER: c_int = 0x5400_0010;

type Delete = unsafe extern "C" fn(usize, c_int, Word, Word) -> c_int;

#[derive(Default)]
pub struct Objects {
    /// Each one's count, block length and stride. A freed handle is the next to be given out.
    vectors: HashMap<c_int, [c_int; 3]>,
    /// Each key's delete callback, and its state.
    keys: Vec<[Word; 2]>,
    /// By handle and key.
    attributes: HashMap<(c_int, c_int), Word>,
}

impl Objects {
    /// `None` for `MPI_BYTE`.
    fn vector(&self, datatype: Word) -> Option<[c_int; 3]> {
        (datatype.int() != handle(abi().byte)).then(|| self.vectors[&datatype.int()])
    }
}

fn size_of_comm(comm: Word) -> usize {
    if [handle(abi().comm_world), COPY_OF_WORLD].contains(&comm.int()) { 2 } else { 1 }
}

/// A predefined type of MPICH's has its size in its handle.
fn bytes(count: Word, datatype: Word) -> usize {
    count.int() as usize * (datatype.0 >> 8 & 0xff)
}

fn delete_attributes(object: c_int, condition: impl Fn(c_int) -> bool) {
    let mut library = LIBRARY.lock();
    let Objects { attributes, keys, .. } = &mut library.objects;
    let deleted = attributes.extract_if(|(owner, key), _| *owner == object && condition(*key));
    let deleted: Vec<_> = deleted.map(|((_, key), value)| (key, value, keys[key as usize])).collect();
    drop(library);
    for (key, value, [delete, state]) in deleted {
        // SAFETY: it was given as a delete callback for this state, and a datatype's is never null.
        unsafe { std::mem::transmute::<usize, Delete>(delete.0)(object as usize, key, value, state) };
    }
}

/// # Safety
/// The words must be its arguments.
pub unsafe fn call(name: &str, &[a, b, c, d, e, _, g, h]: &[Word; 8]) -> c_int {
    let mut library = LIBRARY.lock();
    let (has_handler, objects) = (library.handler.is_some(), &mut library.objects);
    // SAFETY: passed on to the caller.
    unsafe {
        match name {
            "Type_commit" | "Bcast" | "Group_free" | "Errhandler_free" => {}
            "Type_vector" => {
                assert_eq!(d.int(), handle(abi().byte));
                let made = (FIRST_VECTOR..).find(|made| !objects.vectors.contains_key(made)).unwrap();
                objects.vectors.insert(made, [a, b, c].map(Word::int));
                *e.place() = made;
            }
            "Type_free" => {
                let freed = std::mem::replace(a.place(), handle(abi().datatype_null));
                objects.vectors.remove(&freed).expect("a type is freed once");
                drop(library);
                delete_attributes(freed, |_| true);
            }
            "Type_size_x" => {
                *b.place::<i64>() = objects.vector(a).map_or(1, |[count, length, _]| count * length).into()
            }
            "Type_get_extent_x" | "Type_get_true_extent_x" => {
                let extent =
                    objects.vector(a).map_or(1, |[count, length, stride]| (count - 1) * stride + length);
                (*b.place(), *c.place()) = (0i64, i64::from(extent));
            }
            "Type_get_envelope" => {
                let (vector, named) = ([3, 0, 1, abi().combiner_vector], [0, 0, 0, abi().combiner_named]);
                [*b.place(), *c.place(), *d.place(), *e.place()] =
                    objects.vector(a).map_or(named, |_| vector);
            }
            "Type_get_contents" => {
                (*e.place(), *g.place()) = (objects.vector(a).unwrap(), handle(abi().byte))
            }

            "Type_create_keyval" | "Comm_create_keyval" => {
                *c.place() = objects.keys.len() as c_int;
                objects.keys.push([b, d]);
            }
            "Type_set_attr" | "Comm_set_attr" => _ = objects.attributes.insert((a.int(), b.int()), c),
            "Type_get_attr" | "Comm_get_attr" => {
                let value = objects.attributes.get(&(a.int(), b.int())).inspect(|value| *c.place() = **value);
                *d.place() = c_int::from(value.is_some());
            }
            "Type_delete_attr" => {
                drop(library);
                delete_attributes(a.int(), |key| key == b.int());
            }

            "Comm_rank" | "Comm_test_inter" => *b.place::<c_int>() = 0,
            "Comm_size" => *b.place() = size_of_comm(a) as c_int,
            "Comm_split_type" => *e.place() = NODE,
            "Comm_create_group" => *d.place() = COPY_OF_WORLD,
            "Comm_set_errhandler" => assert_eq!(b.int(), handle(abi().errors_return)),
            "Comm_group" => *b.place() = a.int(),
            "Group_translate_ranks" => {
                e.array::<c_int>(b.int() as usize).copy_from_slice(c.array(b.int() as usize))
            }
            "Comm_get_errhandler" => {
                *b.place() = if has_handler { OWN_HANDLER } else { handle(abi().errors_return) }
            }
            "Allreduce" => b.array::<u8>(bytes(c, d)).copy_from_slice(a.array(bytes(c, d))),
            "Gather" | "Allgather" => {
                let (own, ranks) =
                    (a.array::<u8>(bytes(b, c)), size_of_comm(if name == "Gather" { h } else { g }));
                d.array(ranks * own.len()).copy_from_slice(&own.repeat(ranks));
            }
            _ => panic!("MPI_{name} has only a symbol"),
        }
    }
    0
}
