//! Printing. The expected texts are what NumPy 2 prints.

use optask::prelude::*;

fn counting(shape: &[usize]) -> Result<Tensor> {
    Tensor::arange(shape.iter().product())?.reshape(shape)
}

#[test]
fn scalars_integers_and_truth_values() -> Result<()> {
    assert_eq!(Tensor::new(2f32)?.to_string(), "2.0");
    assert_eq!(Tensor::new(-0.1f32)?.to_string(), "-0.1");
    assert_eq!(Tensor::new(1e-7f32)?.to_string(), "1e-07");
    assert_eq!(Tensor::new(true)?.to_string(), "True");
    assert_eq!(Tensor::new([[1, -20], [300, 4]])?.to_string(), "[[  1 -20]\n [300   4]]");
    assert_eq!(Tensor::new([true, false])?.to_string(), "[ True False]");
    assert_eq!(Tensor::zeros(&[2, 0])?.to_string(), "[]");
    Ok(())
}

#[test]
fn floats_line_up_on_their_points() -> Result<()> {
    assert_eq!(Tensor::new([1f32, 2.0])?.to_string(), "[1. 2.]");
    assert_eq!(
        Tensor::new([[0.1f32, -2.25], [30.0, 1.0 / 3.0]])?.to_string(),
        "\
[[ 0.1        -2.25      ]
 [30.          0.33333334]]"
    );
    assert_eq!(Tensor::new([f32::NAN, -f32::INFINITY, 0.5])?.to_string(), "[ nan -inf  0.5]");
    assert_eq!(Tensor::new([1e-5f32, -1.25, 0.0])?.to_string(), "[ 1.00e-05 -1.25e+00  0.00e+00]");
    assert_eq!(Tensor::new([1f32, 2000.0])?.to_string(), "[1.e+00 2.e+03]");
    assert_eq!(Tensor::new([2e6f32, 3e6])?.to_string(), "[2.e+06 3.e+06]");
    assert_eq!(Tensor::new([0.1, 3.3].map(optask::f16::from_f32))?.to_string(), "[0.1 3.3]");
    Ok(())
}

#[test]
fn long_rows_wrap_and_large_tensors_show_their_ends() -> Result<()> {
    assert_eq!(counting(&[2, 2, 2])?.to_string(), "[[[0 1]\n  [2 3]]\n\n [[4 5]\n  [6 7]]]");
    assert_eq!(
        counting(&[2, 30])?.to_string(),
        "\
[[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23
  24 25 26 27 28 29]
 [30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53
  54 55 56 57 58 59]]"
    );
    assert_eq!(counting(&[1001])?.to_string(), "[   0    1    2 ...  998  999 1000]");
    assert_eq!(
        counting(&[2, 7, 100])?.to_string(),
        "\
[[[   0    1    2 ...   97   98   99]
  [ 100  101  102 ...  197  198  199]
  [ 200  201  202 ...  297  298  299]
  ...
  [ 400  401  402 ...  497  498  499]
  [ 500  501  502 ...  597  598  599]
  [ 600  601  602 ...  697  698  699]]

 [[ 700  701  702 ...  797  798  799]
  [ 800  801  802 ...  897  898  899]
  [ 900  901  902 ...  997  998  999]
  ...
  [1100 1101 1102 ... 1197 1198 1199]
  [1200 1201 1202 ... 1297 1298 1299]
  [1300 1301 1302 ... 1397 1398 1399]]]"
    );
    Ok(())
}

#[test]
fn a_precision_limits_the_digits() -> Result<()> {
    assert_eq!(format!("{:.2}", Tensor::new([1.0 / 3.0, 1.999, 0.5f32])?), "[0.33 2.   0.5 ]");
    Ok(())
}

#[test]
fn a_failure_is_shown() -> Result<()> {
    let text = counting(&[2])?.index_select(0, &Tensor::new([5])?)?.to_string();
    assert!(text.starts_with("<Tensor(i64[1] on") && text.contains("index 5"), "{text}");
    Ok(())
}
