//! The values that flags take.

use hotwait_capture::{DAY_NS, TimeRange, TimeSpec};
use hotwait_record::{HIGH_HZ, Target, Threshold};
use std::time::{Duration, SystemTime};

pub const LOW_HZ: u32 = 9;
pub const NORMAL_HZ: u32 = 99;
/// Above this the clock leaves a CPU little time for anything else.
const MAX_HZ: u32 = 25_000;
const MAX_DURATION: Duration = Duration::from_secs(365 * 86_400);

pub fn usual_hz(target: &Target) -> u32 {
    if target.is_focused() { HIGH_HZ } else { NORMAL_HZ }
}

pub fn frequency(text: &str) -> Result<u32, String> {
    match text {
        "low" => Ok(LOW_HZ),
        "normal" => Ok(NORMAL_HZ),
        "high" => Ok(HIGH_HZ),
        _ => (text.parse().ok().filter(|hz| (1..=MAX_HZ).contains(hz)))
            .ok_or(format!("give low, normal, high, or a whole number from 1 to {MAX_HZ}")),
    }
}

/// A length with its unit. Only 0 needs none.
pub fn nanoseconds(text: &str) -> Result<u64, String> {
    let length = humantime::parse_duration(text).ok().filter(|length| *length <= MAX_DURATION);
    let length = length
        .ok_or("give a time with its unit, such as 250us, 10ms, 1.5s or 2m, of at most a year")?;
    Ok(length.as_nanos() as u64)
}

/// As [`nanoseconds`], but a bare number counts seconds.
fn seconds_by_default(text: &str) -> Result<u64, String> {
    if text.parse::<f64>().is_ok() { nanoseconds(&format!("{text}s")) } else { nanoseconds(text) }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match seconds_by_default(text)? {
        0 => Err("a recording must last some time".to_owned()),
        ns => Ok(Duration::from_nanos(ns)),
    }
}

/// `64k` and `64KiB` count in powers of two, and `64kB` in powers of ten.
pub fn bytes(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let size = || {
        let power =
            "kmgt".find(*unit.as_bytes().first().unwrap_or(&b'b') as char).map_or(0, |at| at + 1);
        let base: f64 = match &unit[power.min(1)..] {
            "b" => 1000.0,
            "" | "i" | "ib" => 1024.0,
            _ => return None,
        };
        let bytes = number.trim().parse::<f64>().ok()? * base.powi(power as i32);
        (1.0..=(1u64 << 50) as f64).contains(&bytes).then_some(bytes as u64)
    };
    size().ok_or("give a size of a byte or more, such as 4096, 64KiB, 200MB or 1.5G".to_owned())
}

pub fn threshold(text: &str) -> Result<Threshold, String> {
    if text == "auto" {
        Ok(Threshold::Auto)
    } else {
        nanoseconds(text).map(|ns| Threshold::Fixed { ns })
    }
}

pub fn time_spec(text: &str) -> Result<TimeSpec, String> {
    let now_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    from_now(&text.trim().to_lowercase(), now_ns).unwrap_or_else(|| in_recording(text))
}

/// `None` if it is no time that counts from the present.
fn from_now(text: &str, now_ns: u64) -> Option<Result<TimeSpec, String>> {
    let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
    if let Some(days) = ["today", "yesterday"].iter().position(|day| *day == first) {
        let offset_ns = i64::from(hotwait_sys::clock::utc_offset_seconds()) * 1_000_000_000;
        let day = (now_ns.saturating_add_signed(offset_ns) / DAY_NS).saturating_sub(days as u64);
        return Some(match in_recording(if rest.is_empty() { "00:00" } else { rest.trim() }) {
            Ok(TimeSpec::TimeOfDay { ns }) => Ok(TimeSpec::Date { local_ns: day * DAY_NS + ns }),
            _ => Err(format!("give a time of day after it, as in '{first} 14:05'")),
        });
    }
    let before_now = || text.strip_prefix("now")?.trim_start().strip_prefix('-');
    let length = text.strip_suffix("ago").or_else(before_now).or((text == "now").then_some("0"))?;
    let words = length.split([' ', ',']).filter(|word| !["", "and"].contains(word));
    let words: Vec<_> =
        words.map(|word| if ["a", "an"].contains(&word) { "1" } else { word }).collect();
    let ago_ns = nanoseconds(&words.join(" ")).map_err(|_| {
        "give a length with its unit, as in '10 minutes ago', of at most a year".to_owned()
    });
    Some(ago_ns.map(|ns| TimeSpec::Unix { ns: now_ns.saturating_sub(ns) }))
}

fn in_recording(text: &str) -> Result<TimeSpec, String> {
    if let Some(ago) = text.strip_prefix('-') {
        return seconds_by_default(ago).map(|ns| TimeSpec::BeforeEnd { ns });
    }
    if text.contains('-') {
        return date(text).ok_or(
            "give a date and a time, such as 2026-03-01T14:05 or '2026-03-01 14:05:30'".to_owned(),
        );
    }
    let Some((hours, rest)) = text.split_once(':') else {
        return seconds_by_default(text).map(|ns| TimeSpec::SinceStart { ns }).map_err(|_| {
            "give a time since the start (40s), before the end (-10m), before now ('10 minutes ago'), \
             or of day (14:05)".to_owned()
        });
    };
    let (minutes, seconds) = rest.split_once(':').unwrap_or((rest, "0"));
    let below = |text: &str, limit: u64| text.parse::<u64>().ok().filter(|number| *number < limit);
    let time_of_day = || {
        let seconds =
            seconds.parse::<f64>().ok().filter(|seconds| (0.0..60.0).contains(seconds))?;
        let minutes = below(hours, 24)? * 60 + below(minutes, 60)?;
        Some(TimeSpec::TimeOfDay { ns: minutes * 60_000_000_000 + (seconds * 1e9).round() as u64 })
    };
    time_of_day().ok_or(
        "give a time of day such as 14:05 or 14:05:30.5, or one since the start such as 40s"
            .to_owned(),
    )
}

/// With a `Z` it is in UTC.
fn date(text: &str) -> Option<TimeSpec> {
    let bare = text.trim_end_matches('Z');
    let whole = format!("{bare}{}", [" 00:00:00", ":00", ""].get(bare.matches(':').count())?);
    let since_epoch =
        humantime::parse_rfc3339_weak(&whole).ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
    let ns = u64::try_from(since_epoch.as_nanos()).ok().filter(|ns| *ns < 1 << 63)?;
    Some(if bare == text { TimeSpec::Date { local_ns: ns } } else { TimeSpec::Unix { ns } })
}

/// `FROM..TO`, of which either may be left out.
pub fn time_range(text: &str) -> Result<TimeRange, String> {
    let (from, to) =
        text.split_once("..").ok_or("give FROM..TO, such as 03:10..03:15 or -20m..-10m")?;
    let [from, to] = [from, to].map(|it| (!it.is_empty()).then(|| time_spec(it)).transpose());
    Ok([from?, to?])
}

pub fn pattern(text: &str) -> Result<regex::Regex, String> {
    regex::Regex::new(text).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("it is no regular expression ({cause}). Put a \\ before each of ( ) [ ] {{ }} * + that is part of a name")
    })
}

/// `5%`, as a part of 1.
pub fn percentage(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').unwrap_or(text).trim().parse::<f64>().ok();
    let number = number
        .filter(|it| it.is_finite() && *it >= 0.0)
        .ok_or("give a percentage, such as 5% or 0.5%")?;
    Ok(number / 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_before_now_read_as_people_write_them() {
        let minutes_ago = |text| match from_now(text, 9 * DAY_NS) {
            Some(Ok(TimeSpec::Unix { ns })) => Some((9 * DAY_NS - ns) / 60_000_000_000),
            _ => None,
        };
        for text in ["10 minutes ago", "10min ago", "10 mins ago", "600 seconds ago", "now - 10m"] {
            assert_eq!(minutes_ago(text), Some(10), "{text}");
        }
        let others = ["now", "an hour ago", "1 hour and 30 minutes ago", "1.5h ago", "2 days ago"];
        assert_eq!(others.map(minutes_ago), [0, 60, 90, 90, 2880].map(Some));
        let local_ns = |text| match from_now(text, 9 * DAY_NS) {
            Some(Ok(TimeSpec::Date { local_ns })) => local_ns,
            other => panic!("{other:?}"),
        };
        assert_eq!(local_ns("today") - local_ns("yesterday 18:00"), DAY_NS / 4);
        for text in ["ago", "10 ago", "yesterday 5m", "soon"] {
            assert!(time_spec(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_and_sizes_read_as_people_write_them() {
        assert_eq!(duration("1.5"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("1m 30s"), Ok(Duration::from_secs(90)));
        assert_eq!(["0", "250us", "250µs"].map(nanoseconds), [Ok(0), Ok(250_000), Ok(250_000)]);
        assert_eq!(time_spec("00:01:02.5"), Ok(TimeSpec::TimeOfDay { ns: 62_500_000_000 }));
        assert!(nanoseconds("10").is_err() && duration("0").is_err() && duration("nan").is_err());
        assert_eq!(
            ["7", "64KiB", "200 MB", "1.5g"].map(bytes),
            [7, 65_536, 200_000_000, 3 << 29].map(Ok)
        );
        assert!(["0", "-1k", "5x", "5é", "k"].map(bytes).iter().all(Result::is_err));
        let second_day = Some(TimeSpec::Date { local_ns: 86_460_000_000_000 });
        assert_eq!(
            time_range("1970-01-02 00:01..-5s"),
            Ok([second_day, Some(TimeSpec::BeforeEnd { ns: 5_000_000_000 })])
        );
        assert!(time_spec("2026-02-30").is_err() && time_range("03:10").is_err());
        assert!(time_spec("24:00").is_err() && duration("900years").is_err());
    }
}
