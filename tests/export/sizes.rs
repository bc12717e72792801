//! Operators that are exported at one size are right at others, or refuse them.

use optask::__private::Scalar;

use crate::sweep::Sweep;

#[track_caller]
fn swept(line: &str, fewest: usize) -> Sweep {
    let sweep = Sweep::of(line, "").unwrap_or_else(|why| panic!("{why}"));
    let count = sweep.check_all().unwrap_or_else(|why| panic!("{why}"));
    assert!(
        count >= fewest && sweep.library.notes.is_empty(),
        "{count} calls; {}",
        sweep.library.notes
    );
    sweep
}

#[track_caller]
fn assert_right(sweep: &Sweep, sizes: &[i64]) {
    assert_eq!(sweep.check(&sweep.at(sizes)), Ok(true));
}

#[test]
fn an_extent_that_is_derived_from_two_others() {
    let sweep = swept("Filter x=f32[64] w=f32[3] stride=2", 8);
    [[5, 5], [4, 5], [1, 1], [700, 300]].iter().for_each(|sizes| assert_right(&sweep, sizes));
    assert_eq!(sweep.check(&sweep.at(&[3, 9])), Ok(false));
}

#[test]
fn empty_temporaries_and_indices_that_only_shapes_put_out_of_range() {
    let sweep = swept("Roughness x=f32[40] w=f32[8]", 6);
    [[1, 1], [1, 0], [0, 0], [9, 9]].iter().for_each(|sizes| assert_right(&sweep, sizes));
    assert_eq!(sweep.check(&sweep.at(&[40, 41])), Ok(false));
}

#[test]
fn a_recurrence_that_becomes_a_loop() {
    swept("Elman x=f32[24,16] w=f32[16,16]", 12);
}

#[test]
fn a_composite_that_computes_and_branches_in_rust() {
    let sweep = Sweep::of("Gated x=f32[1,32] gain=f32[16]", "").unwrap();
    assert_eq!(sweep.library.notes, "");
    for sizes in
        [[1, 32, 16], [1, 2, 1], [100, 6, 3], [101, 6, 3], [900, 10, 5], [3, 600, 300], [0, 4, 2]]
    {
        assert_right(&sweep, &sizes);
    }
    let mut point = sweep.at(&[5, 8, 4]);
    point.numbers[0] = Scalar::Float(-3.0);
    assert_eq!(sweep.check(&point), Ok(true));
    assert_eq!(sweep.check(&sweep.at(&[5, 8, 3])), Ok(false));
}

#[test]
fn a_size_that_keeps_changing_the_graph_is_fixed_with_a_note() {
    let sweep = Sweep::of("ByParity x=f32[8,6]", "").unwrap();
    assert!(
        sweep.library.notes.contains("by_parity will take only D = 6"),
        "{}",
        sweep.library.notes
    );
    assert_right(&sweep, &[51, 6]);
    let refusal = sweep.check(&sweep.at(&[8, 7])).unwrap_err();
    assert!(refusal.contains("`x` has shape [8, 7], but its axis 1 must be 6"), "{refusal}");
}

#[test]
fn a_branch_on_one_value_or_on_two_equal_sizes_is_found() {
    let sweep = Sweep::of("Choosy x=f32[8,16]", "").unwrap();
    [[9, 95], [9, 96], [700, 97], [33, 33], [96, 96], [1, 1]]
        .iter()
        .for_each(|sizes| assert_right(&sweep, sizes));
}

/// Its Rust code scales by a power of two, which changes with the count in steps.
#[test]
fn a_number_that_is_a_step_function_of_a_size() {
    let sweep = swept("MseLoss x=f32[64] target=f32[64]", 7);
    [[50], [200], [1000], [5000]].iter().for_each(|sizes| assert_right(&sweep, sizes));
}

/// Their Rust code reshapes, and some of it branches.
#[test]
fn exhaustive_standard_operators() {
    let lines = [
        "RmsNorm x=f32[64,32] gain=f32[32]",
        "RmsNorm x=bf16[1,1,8] gain=bf16[8] eps=0",
        "LayerNorm x=f64[8,32] gain=f64[32] bias=f64[32]",
        "Softmax x=f32[8,4,16] axis=1",
        "Matmul a=f32[2,16,16] b=f32[16,16]",
        "Mean x=f32[16,8] axes=0",
        "GroupNorm x=f32[2,8,6,6] groups=2",
        "Conv2d x=f32[2,4,12,12] w=f32[4,4,3,3]",
        "MaxPool2d x=f32[2,3,8,8] size=2,2 stride=2,2",
        "CrossEntropy logits=f32[16,10] targets=i64[16]",
        "Attention q=f32[1,2,16,8] k=f32[1,2,16,8] v=f32[1,2,16,8] causal=true",
        "Dropout x=f32[8,8] p=0.5",
        "Variance x=f32[64]",
        "Slice x=f32[64] axis=0 start=0 end=40",
        "AdaptiveAvgPool x=f32[1,1,16] size=4",
        "MaxPool x=f32[1,2,16] size=3 stride=2 ceil=true",
        "Sort x=f32[4,16]",
        "CumSum x=f32[4,16] axis=1",
        "Concat xs.0=f32[4,3] xs.1=f32[6,3] axis=0",
    ];
    let only = std::env::var("EXPORT_ONLY").unwrap_or_default();
    let failures =
        lines.iter().filter(|line| only.split(',').any(|it| line.starts_with(it))).filter(|line| {
            let outcome = std::panic::catch_unwind(|| {
                Sweep::of(line, "").and_then(|it| Ok((it.check_all()?, it.library.notes)))
            });
            println!("{line}: {outcome:?}");
            !matches!(outcome, Ok(Ok((4.., notes))) if notes.is_empty())
        });
    assert_eq!(Vec::from_iter(failures), Vec::<&&str>::new());
}
