//! Reads an array a block at a time, so that one in C order and one in Fortran order can be held
//! against each other without either being in memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// A block has about this many elements in a row in each of the two orders.
const RUN: u64 = 1024;

pub struct Tile {
    origin: Vec<u64>,
    extent: Vec<u64>,
}

/// The index at `offset` in an array of that shape, in C order.
pub fn unravel(mut offset: u64, shape: &[u64]) -> Vec<u64> {
    let mut index = vec![0; shape.len()];
    for (place, size) in index.iter_mut().zip(shape).rev() {
        (*place, offset) = (offset % size, offset / size);
    }
    index
}

pub fn reversed(axes: &[u64]) -> Vec<u64> {
    axes.iter().rev().copied().collect()
}

/// Blocks that cover an array with at least one element.
pub fn tiles(shape: &[u64]) -> impl Iterator<Item = Tile> {
    let mut most = vec![1; shape.len()];
    for axes in [(0..shape.len()).collect::<Vec<_>>(), (0..shape.len()).rev().collect()] {
        let mut left = RUN;
        for axis in axes {
            most[axis] = most[axis].max(shape[axis].min(left));
            left = left.div_ceil(shape[axis]);
        }
    }
    let grid: Vec<u64> = shape.iter().zip(&most).map(|(size, step)| size.div_ceil(*step)).collect();
    (0..grid.iter().product()).map(move |number| {
        let origin: Vec<u64> = unravel(number, &grid).iter().zip(&most).map(|(at, step)| at * step).collect();
        let extent = (0..shape.len()).map(|axis| most[axis].min(shape[axis] - origin[axis])).collect();
        Tile { origin, extent }
    })
}

impl Tile {
    /// The array's index of the element that is at `offset` in this block.
    pub fn index(&self, offset: usize) -> Vec<u64> {
        unravel(offset as u64, &self.extent)
            .iter()
            .zip(&self.origin)
            .map(|(inside, origin)| inside + origin)
            .collect()
    }

    /// The block in C order, from an array whose data starts at `start`.
    pub fn read(
        &self,
        file: &File,
        start: u64,
        shape: &[u64],
        size: usize,
        fortran: bool,
    ) -> io::Result<Vec<u8>> {
        if !fortran {
            return self.read_as_stored(file, start, shape, size);
        }
        // Fortran order is C order with the axes reversed.

        let mirror = Tile { origin: reversed(&self.origin), extent: reversed(&self.extent) };
        let stored = mirror.read_as_stored(file, start, &reversed(shape), size)?;
        let (row, rest) = self.extent.split_last().unwrap_or((&1, &[]));
        let rows: u64 = rest.iter().product();
        let mut bytes = Vec::with_capacity(stored.len());
        for number in 0..rows {
            let first =
                unravel(number, rest).iter().zip(rest).rev().fold(0, |offset, (at, size)| offset * size + at);
            (0..*row).for_each(|at| {
                bytes.extend_from_slice(&stored[(first + at * rows) as usize * size..][..size])
            });
        }
        Ok(bytes)
    }

    fn read_as_stored(&self, file: &File, start: u64, shape: &[u64], size: usize) -> io::Result<Vec<u8>> {
        // The last axes that the block spans whole, and one more, lie together in the file.
        let partial = (0..shape.len()).rev().find(|axis| self.extent[*axis] < shape[*axis]).unwrap_or(0);
        let run = self.extent[partial..].iter().product::<u64>() as usize;
        let mut bytes = vec![0; self.extent.iter().product::<u64>() as usize * size];
        for (number, part) in bytes.chunks_mut(run * size).enumerate() {
            let offset =
                self.index(number * run).iter().zip(shape).fold(0, |offset, (at, size)| offset * size + at);
            file.read_exact_at(part, start + offset * size as u64)?;
        }
        Ok(bytes)
    }
}
