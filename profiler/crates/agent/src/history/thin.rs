//! Keeping fewer rows, so that every sum stays right on average.

/// Keeps about `most` rows. The heavy ones stay as they are. Of the others, laid end to end, one is kept at
/// each stride, and weighs a stride; so the sum of neighbours is off by less than that. Returns the stride,
/// or 0 if all were kept.
pub fn thin<T>(rows: &mut Vec<(T, u64)>, most: usize, random: &mut fastrand::Rng) -> u64 {
    if rows.len() <= most {
        return 0;
    }
    let mut weights: Vec<u64> = rows.iter().map(|(_, weight)| *weight).collect();
    weights.sort_unstable();
    let (mut rest, mut places) =
        (hotwait_capture::sum(weights.iter().copied()), most.max(1) as u64);
    while let Some(heaviest) = weights.pop_if(|it| places > 1 && *it > rest / places) {
        (rest, places) = (rest - heaviest, places - 1);
    }
    let stride = rest.div_ceil(places).max(1);
    let mut carried = random.u64(..stride);
    rows.retain_mut(|(_, weight)| {
        if *weight >= stride {
            return true;
        }
        carried += std::mem::replace(weight, stride);
        carried.checked_sub(stride).map(|left| carried = left).is_some()
    });
    stride
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn few_rows_are_left_and_every_run_of_them_keeps_its_sum(
            weights in prop::collection::vec(prop_oneof![1u64..5, 1u64..100_000], 0..200),
            most in 1usize..60,
            cut in 0usize..200,
        ) {
            let mut rows: Vec<(usize, u64)> = weights.iter().copied().enumerate().collect();
            let stride = thin(&mut rows, most, &mut fastrand::Rng::with_seed(1));
            prop_assert!(rows.len() <= most + 1);
            let kept: u64 = rows.iter().filter(|(at, _)| *at < cut).map(|(_, weight)| weight).sum();
            prop_assert!(kept.abs_diff(weights.iter().take(cut).sum()) < stride.max(1));
        }
    }
}
