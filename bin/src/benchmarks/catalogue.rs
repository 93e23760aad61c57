//! The shapes that are timed.

use fastrand::Rng;
use harness::datatype::{Axis, Constructor, Datatype, Run, Scalar};
use harness::shape::Shape;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// The shapes that the project's speed targets are stated for.
pub fn targets() -> Vec<Shape> {
    let five_axes = [(12, 2..10), (12, 1..9), (12, 3..11), (20, 2..18), (9, 2..7)];
    let lower_triangle = (0..2048).map(|row| row * 2048..row * 2048 + row + 1).collect();
    vec![
        Shape::vector(KIB, 8, 512),
        Shape::vector(64 * KIB, 8, 512),
        Shape::vector(64 * KIB, 1, 512),
        Shape::vector(MIB, 8, 512),
        Shape::vector(MIB, 128, 512),
        Shape::vector(MIB, 3, 7),
        Shape::vector(16 * MIB, 8, 16),
        Shape::vector(64 * MIB, 256, 512),
        Shape::vector(64 * MIB, 1001, 2003),
        face('x'),
        Shape::subarray(
            "subarray-5d",
            five_axes.map(|(size, part)| Axis { size, part }).into(),
            Scalar::Float,
        ),
        triples("triples-100000", 100_000),
        ragged("ragged-50000", 50_000),
        Shape::list("triangle-2048", Constructor::Indexed { blocks: lower_triangle }.of(Scalar::Double)),
        Shape::particles("structs-40000", 40_000),
        Shape::transpose("transpose-1024-double", &[1024, 1024], Scalar::Double),
        Shape::list(
            "darray-2000",
            Constructor::BlockCyclic { side: 2000, block: 32, grid: 2 }.of(Scalar::Double),
        ),
    ]
}

/// Shapes that show whether the speed holds away from the targets.
pub fn others() -> Vec<Shape> {
    let odd_box = [(101, 3..70), (103, 5..94), (107, 7..66)].map(|(size, part)| Axis { size, part });
    vec![
        face('y'),
        face('z'),
        Shape::subarray("box-67x89x59-float", odd_box.into(), Scalar::Float),
        Shape::vector(4 * MIB, 37, 101),
        Shape::contiguous(4 * MIB),
        Shape::vector(MIB, 64, -192),
        Shape::transpose("transpose-1000x1500-float", &[1000, 1500], Scalar::Float),
        Shape::transpose("transpose-600x900-complex", &[600, 900], Datatype::complex()),
        Shape::transpose("permute-100x120x140-double", &[100, 120, 140], Scalar::Double),
        struct_of_faces(),
        Shape::vector(24, 8, 64),
        Shape::vector(2 * KIB, 8, 2048),
        Shape::vector(4 * KIB, 8, 4096),
        Shape::vector(16 * KIB, 8, 16384),
        triples("triples-1000000", 1_000_000),
        Shape::transpose("transpose-3200-double", &[3200, 3200], Scalar::Double),
    ]
}

/// Shapes that nothing was tuned to.
pub fn random(seed: u64) -> Vec<Shape> {
    let mut random = Rng::with_seed(seed);
    let mut about = |least: usize, bits: u32| {
        let top = least << random.u32(1..=bits);
        random.usize(top / 2..top)
    };
    let mut shapes = vec![Shape::vector(64, 8, 32), Shape::vector(64, 32, 100)];
    for _ in 0..12 {
        let block = about(1, 11);
        shapes.push(Shape::vector(
            block * about(2, 15).min(8 * MIB / block).max(64 / block + 1),
            block,
            (block + about(1, 10)) as isize,
        ));
    }
    for index in 0..4 {
        let axes = [(); 3]
            .map(|()| (about(2, 6), about(1, 5)))
            .map(|(part, rest)| Axis { size: part + rest, part: rest / 2..rest / 2 + part });
        shapes.push(Shape::subarray(&format!("box-{index}"), axes.into(), Scalar::Double));
        let (count, sides) = (about(8, 12), [about(8, 7), about(8, 7)]);
        shapes.push(if index % 2 == 0 {
            triples(&format!("triples-{count}"), count)
        } else {
            ragged(&format!("ragged-{count}"), count)
        });
        shapes.push(Shape::transpose(&format!("transpose-{}x{}", sides[0], sides[1]), &sides, Scalar::Float));
    }
    shapes
}

/// Three layers of a 256³ cube of doubles with three ghost layers. The x axis is the contiguous one.
pub fn face(normal: char) -> Shape {
    Shape::subarray(&format!("face-{normal}"), face_axes(256, normal), Scalar::Double)
}

fn face_axes(side: usize, normal: char) -> Vec<Axis> {
    let axis = |name| Axis { size: side + 6, part: 3..3 + if name == normal { 3 } else { side } };
    ['z', 'y', 'x'].map(axis).into()
}

/// One face from each of three 64³ fields.
fn struct_of_faces() -> Shape {
    let fields = (0..).zip(['x', 'y', 'z']).map(|(index, normal)| {
        let face = Constructor::Subarray { axes: face_axes(64, normal) }.of(Scalar::Double);
        (Run { offset: index * face.extent() as isize, count: 1 }, face)
    });
    Shape::list("struct-of-subarrays", Datatype::structure(fields))
}

/// About one in ten of an array of float triples, as when atoms leave a cell.
fn triples(name: &str, count: usize) -> Shape {
    let mut random = Rng::with_seed(1);
    let starts = (0..count).map(|index| 3 * (10 * index + random.usize(..9))).collect();
    Shape::list(name, Constructor::IndexedBlock { length: 3, starts }.of(Scalar::Float))
}

/// Blocks and gaps of 1 to 40 doubles.
fn ragged(name: &str, count: usize) -> Shape {
    let (mut random, mut end) = (Rng::with_seed(2), 0);
    let blocks = (0..count).map(|_| {
        let start = end + random.usize(1..=40);
        end = start + random.usize(1..=40);
        start..end
    });
    Shape::list(name, Constructor::Indexed { blocks: blocks.collect() }.of(Scalar::Double))
}
