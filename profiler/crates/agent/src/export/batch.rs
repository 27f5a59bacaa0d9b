//! What one request carries, in a form that either protocol is made from and that can be halved.

use super::label;
use super::tables::TableCopier;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use hotwait_report::formats::pprof::schema;
use indexmap::IndexMap;
use prost::Message;
use std::io::Read;

/// Changes with the messages below, so that no version misreads another's queue.
const MAGIC: &[u8] = b"hotwait batch 1\n";
const MAX_UNPACKED_BYTES: u64 = 256 << 20;
/// Half of what Pyroscope takes in a profile.
pub const MAX_SAMPLES: usize = 8000;

#[derive(Clone, PartialEq, Message)]
pub struct Batch {
    /// The times, the clock's period and the locations. Each id is its entry's position plus one.
    #[prost(message, required, tag = "1")]
    pub tables: schema::Profile,
    #[prost(message, repeated, tag = "2")]
    pub series: Vec<Series>,
}

/// The time on or off the CPU that has one set of labels.
#[derive(Clone, PartialEq, Message)]
pub struct Series {
    /// The same in each try, so that a receiver can tell a repeat.
    #[prost(bytes, tag = "1")]
    pub id: Vec<u8>,
    #[prost(bool, tag = "2")]
    pub is_off_cpu: bool,
    #[prost(message, repeated, tag = "3")]
    pub labels: Vec<Pair>,
    #[prost(message, repeated, tag = "4")]
    pub samples: Vec<Sample>,
    /// How often it was cut in two.
    #[prost(uint32, tag = "5")]
    pub cuts: u32,
    /// Differs between its parts: a bit for each cut, set in the second half.
    #[prost(uint32, tag = "6")]
    pub part: u32,
}

/// Also Pyroscope's `types.v1.LabelPair`.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Pair {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = "1")]
    pub locations: Vec<u64>,
    #[prost(int64, tag = "2")]
    pub ns: i64,
    /// Its kind; empty on the CPU.
    #[prost(string, tag = "3")]
    pub wait: String,
    #[prost(bool, tag = "4")]
    pub is_idle: bool,
}

impl Batch {
    /// Some samples of some series, with only the entries of `tables` that they need.
    pub fn of<'a>(
        tables: &schema::Profile,
        parts: impl IntoIterator<Item = (&'a Series, &'a [Sample])>,
    ) -> Self {
        let mut copier = TableCopier::new(tables);
        let pick = |(series, samples): (&Series, &[Sample])| {
            // Locations that differ only in what isn't sent become one, and so may their samples.
            let mut merged = IndexMap::<_, i64>::new();
            for sample in samples {
                let locations = sample.locations.iter().filter_map(|id| copier.location(*id));
                let key = (locations.collect(), &sample.wait, sample.is_idle);
                let ns = merged.entry(key).or_default();
                *ns = ns.saturating_add(sample.ns);
            }
            let samples = merged.into_iter().map(|((locations, wait, is_idle), ns)| Sample {
                locations,
                ns,
                wait: wait.clone(),
                is_idle,
            });
            Series {
                id: fastrand::u128(1..).to_be_bytes().to_vec(),
                is_off_cpu: series.is_off_cpu,
                labels: series.labels.clone(),
                samples: samples.collect(),
                cuts: series.cuts,
                part: series.part,
            }
        };
        let series =
            parts.into_iter().filter(|(_, samples)| !samples.is_empty()).map(pick).collect();
        Self { series, tables: copier.into_tables() }
    }

    pub fn samples(&self) -> usize {
        self.series.iter().map(|series| series.samples.len()).sum()
    }

    /// `None` for a single sample.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let mut left = self.samples() / 2;
        if left == 0 {
            return None;
        }
        let (mut first, mut second, mut is_cut) = (Vec::new(), Vec::new(), false);
        for series in &self.series {
            let (before, after) = series.samples.split_at(left.min(series.samples.len()));
            left -= before.len();
            is_cut |= !before.is_empty() && !after.is_empty();
            first.push((series, before));
            second.push((series, after));
        }
        let [mut first, mut second] = [first, second].map(|parts| Self::of(&self.tables, parts));
        if is_cut
            && let Some((before, after)) = first.series.last_mut().zip(second.series.first_mut())
        {
            after.part |= 1u32.unbounded_shl(after.cuts);
            (before.cuts, after.cuts) = (before.cuts + 1, after.cuts + 1);
        }
        Some([first, second])
    }

    pub fn pack(&self) -> Vec<u8> {
        [MAGIC, &gzip(&self.encode_to_vec())].concat()
    }

    /// `None` if it is torn or damaged, which gzip's checksum shows.
    pub fn unpack(packed: &[u8]) -> Option<Self> {
        let mut bytes = Vec::new();
        let mut reader = GzDecoder::new(packed.strip_prefix(MAGIC)?).take(MAX_UNPACKED_BYTES);
        reader.read_to_end(&mut bytes).ok()?;
        Self::decode(&bytes[..]).ok().filter(|batch| !batch.series.is_empty())
    }
}

impl Series {
    /// Pyroscope takes profiles with the same labels and millisecond for copies of one another.
    pub fn start_unix_ns(&self, tables: &schema::Profile) -> i64 {
        tables.start_unix_ns.saturating_add(i64::from(self.part) * 1_000_000)
    }
}

impl Pair {
    pub fn new(name: &str, value: &str) -> Self {
        Self { name: name.to_owned(), value: value.to_owned() }
    }
}

impl Sample {
    /// Its own, beside those of its series.
    pub fn labels(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let idle = if self.is_idle { "true" } else { "false" };
        let labels = [(label::WAIT, self.wait.as_str()), (label::IDLE, idle)];
        labels.into_iter().filter(|_| !self.wait.is_empty())
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    // Reading from memory can't fail.
    let _ = GzEncoder::new(bytes, Compression::fast()).read_to_end(&mut packed);
    packed
}
