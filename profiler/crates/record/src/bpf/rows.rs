//! The array of unwind rows. It is made in segments as it fills, since the kernel gives a map all of
//! its memory at once.

use super::shared::SharedArray;
use anyhow::Result;
use aya::maps::{ArrayOfMaps, MapData};
use aya_obj::generated::{BPF_F_MMAPABLE, bpf_map_type};
use hotwait_common::table::{Row, SEGMENT_BITS};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

const SEGMENT_ROWS: u32 = 1 << SEGMENT_BITS;

pub struct Rows {
    index: Arc<Mutex<ArrayOfMaps<MapData, MapData>>>,
    /// The threads that are putting segments into the index.
    inserting: Vec<JoinHandle<()>>,
    /// Each with its descriptor, by which tools see its memory as ours.
    segments: Vec<(SharedArray<Row>, Arc<MapData>)>,
}

impl Rows {
    pub(super) fn new(index: ArrayOfMaps<MapData, MapData>) -> Self {
        Self { index: Arc::new(Mutex::new(index)), inserting: Vec::new(), segments: Vec::new() }
    }

    /// The kernel takes an RCU grace period to add a segment, in which the ring could fill. So a thread
    /// does that, and until it is done the probes find no rows there, and send copies.
    pub fn grow_to(&mut self, rows: u32) -> Result<()> {
        while (self.segments.len() as u32) < rows.div_ceil(SEGMENT_ROWS) {
            let definition = aya_obj::Map::new_from_params(
                bpf_map_type::BPF_MAP_TYPE_ARRAY as u32,
                4,
                size_of::<Row>() as u32,
                SEGMENT_ROWS,
                BPF_F_MMAPABLE,
            );
            let map = Arc::new(MapData::create(definition, "ROWS", None)?);
            let memory = SharedArray::new(map.fd().as_fd(), SEGMENT_ROWS)?;
            let (index, slot, segment) =
                (self.index.clone(), self.segments.len() as u32, map.clone());
            self.inserting.push(std::thread::Builder::new().spawn(move || {
                if let Ok(Err(error)) = index.lock().map(|mut it| it.set(slot, &*segment, 0)) {
                    log::debug!("the probes lack a segment of rows: {error}");
                }
            })?);
            self.segments.push((memory, map));
        }
        Ok(())
    }

    /// Waits until the probes have every segment.
    pub fn settle(&mut self) {
        self.inserting.drain(..).for_each(|thread| drop(thread.join()));
    }

    pub fn write(&mut self, mut first: u32, mut rows: &[Row]) -> Result<()> {
        self.grow_to(first + rows.len() as u32)?;
        while !rows.is_empty() {
            let (here, later) =
                rows.split_at(rows.len().min((SEGMENT_ROWS - first % SEGMENT_ROWS) as usize));
            self.segments[(first / SEGMENT_ROWS) as usize].0.write(first % SEGMENT_ROWS, here);
            (first, rows) = (first + here.len() as u32, later);
        }
        Ok(())
    }

    pub fn get(&self, index: u32) -> Option<&Row> {
        self.segments
            .get((index / SEGMENT_ROWS) as usize)?
            .0
            .entries()
            .get((index % SEGMENT_ROWS) as usize)
    }
}
