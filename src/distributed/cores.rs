//! Shares a machine's cores out among its ranks, within whatever the launcher has bound them to.

/// For each core, whether a process may run on it. It is empty where the system does not say.
pub type Mask = Vec<u8>;

fn status(process: &str, key: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(key)).map(|value| value.trim().to_owned())
}

/// `process` is a process's id, or `self`.
pub fn allowed(process: &str) -> Mask {
    let digits = status(process, "Cpus_allowed:").unwrap_or_default();
    let digits = digits.chars().rev().filter_map(|digit| digit.to_digit(16));
    digits.flat_map(|digit| (0..4).map(move |bit| (digit >> bit & 1) as u8)).collect()
}

fn count(mask: &[u8]) -> usize {
    mask.iter().filter(|&&allowed| allowed != 0).count()
}

/// How many threads rank `own` of this machine should use, and a warning if the ranks leave most of the
/// launcher's cores idle.
pub fn share(masks: &[Mask], own: usize) -> (usize, Option<String>) {
    let usable = std::thread::available_parallelism().map_or(1, usize::from);
    let launcher = status("self", "PPid:").map_or(0, |parent| count(&allowed(&parent)));
    share_out(masks, own, usable, launcher)
}

/// `usable` is the number of cores that the system lets this process use, which a quota may lower.
fn share_out(
    masks: &[Mask],
    own: usize,
    usable: usize,
    launcher: usize,
) -> (usize, Option<String>) {
    let users = |core: usize| masks.iter().filter(|mask| mask.get(core) == Some(&1)).count();
    let cores = 0..masks.iter().map(Vec::len).max().unwrap_or(0);
    if usable != count(&masks[own]) {
        return ((usable / masks.len()).max(1), None);
    }
    let mine = cores.clone().filter(|&core| masks[own].get(core) == Some(&1));
    let threads: f64 = mine.map(|core| 1.0 / users(core) as f64).sum();
    let bound = cores.filter(|&core| users(core) > 0).count();
    let warning = (2 * bound < launcher).then(|| {
        format!(
            "the launcher has bound this machine's ranks to {bound} of its {launcher} cores; use `mpirun \
             --bind-to none` or `srun --cpus-per-task`, or set OPTASK_THREADS to silence this"
        )
    });
    // Thirds must add up to whole cores.
    (((threads + 1e-6) as usize).max(1), warning)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask(cores: std::ops::Range<usize>) -> Mask {
        (0..12).map(|core| cores.contains(&core).into()).collect()
    }

    #[test]
    fn ranks_divide_the_cores_that_they_have_in_common() {
        assert_eq!(share_out(&vec![mask(0..12); 3], 1, 12, 12), (4, None));
        assert_eq!(share_out(&vec![mask(0..2); 3], 2, 2, 2), (1, None));
        let sockets = [mask(0..6), mask(6..12), mask(0..6)];
        assert_eq!([0, 1].map(|rank| share_out(&sockets, rank, 6, 12).0), [3, 6]);
    }

    #[test]
    fn a_quota_is_for_all_ranks_together() {
        assert_eq!(share_out(&vec![mask(0..12); 2], 0, 4, 12), (2, None));
        assert_eq!(share_out(&[Mask::new(), Mask::new()], 0, 8, 0), (4, None));
    }

    #[test]
    fn a_binding_that_wastes_the_machine_gets_a_warning() {
        let (threads, warning) = share_out(&[mask(0..1), mask(1..2)], 0, 1, 12);
        assert!(threads == 1 && warning.unwrap().contains("2 of its 12 cores"));
    }
}
