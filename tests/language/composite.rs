use optask::Operator;
use optask::ops::Matmul;
use optask::prelude::*;
use optask::tasks::ValueId;

use crate::{failure, on_devices, vector, weighted};

/// A setting with no `FromStr`, `Clone` or `PartialEq`.
enum Side {
    Left,
    Right,
}

#[op_task(compose, require(N % 2 == 0, "N must be even"))]
struct Half {
    #[input([N], any)]
    x: Tensor,
    #[output([N / 2 + slack], any)]
    y: Tensor,
    #[arg(default = Side::Left)]
    side: Side,
    #[arg(default = 0)]
    slack: usize,
}

impl Compose for Half {
    fn compose(&self) -> Result<Tensor> {
        let mut halves = self.x.split(0, &[self.x.elements() / 2; 2])?;
        Ok(halves.swap_remove(matches!(self.side, Side::Right).into()))
    }
}

#[op_task(compose)]
struct Product {
    #[input]
    a: Tensor,
    #[input(untrainable)]
    b: Tensor,
    #[output]
    y: Tensor,
    #[output(untrainable)]
    copies: Vec<Tensor>,
}

impl Compose for Product {
    fn compose(&self) -> Result<(Tensor, Vec<Tensor>)> {
        Ok((Matmul::new(&self.a, &self.b).apply()?, vec![self.a.clone(); 2]))
    }
}

#[test]
fn a_composite_takes_types_of_its_own() {
    on_devices(|| {
        let x = vector(&[1.0, 2.0, 3.0, 4.0])?;
        assert_eq!(Half::new(&x).side(Side::Right).apply()?.to_vec::<f32>()?, [3.0, 4.0]);
        let error =
            Half::registration().apply_named(&[("x", x)], &[("side", "right")]).unwrap_err();
        assert!(error.to_string().contains("its type needs `FromStr`"), "{error}");
        Ok(())
    });
}

#[test]
fn a_composite_is_held_to_its_declarations() {
    on_devices(|| {
        let x = vector(&[1.0, 2.0])?;
        assert_eq!(
            failure(Half::new(&vector(&[1.0])?).apply()),
            "Half: N must be even: `N % 2 == 0` fails with N = 1"
        );
        assert_eq!(
            failure(Half::new(&Tensor::zeros(&[2, 2])?).apply()),
            "Half: `x` has shape [2, 2], but it must have 1 axis: [N]"
        );
        assert_eq!(
            failure(Half::new(&x).slack(1).apply()),
            "Half: `compose` gave `y` the shape [1], but its declared shape [N / 2 + slack] comes to [2]"
        );
        Ok(())
    });
}

#[test]
fn an_inner_error_blames_the_composite_and_its_caller() {
    on_devices(|| {
        let message =
            failure(Product::new(&Tensor::zeros(&[2, 3])?, &Tensor::zeros(&[4, 2])?).apply());
        assert!(message.starts_with("Product: ") && message.contains("[4, 2]"), "{message}");
        Ok(())
    });
}

#[test]
fn untrainable_slots_of_a_composite_pass_no_gradient() {
    on_devices(|| {
        let x = Tensor::from_slice(&[3f32], &[1, 1])?;
        let (_, gradient) = value_and_grad(&x, |x| {
            let (y, copies) = Product::new(x, x).apply()?;
            weighted(&(&y + &copies[1])?, &[1.0])
        })?;
        assert_eq!(gradient.to_vec::<f32>()?, [3.0]);
        assert_eq!(
            Product::new(&x, &x).binding()?.tensors("copies"),
            [ValueId::Result(1), ValueId::Result(2)]
        );
        Ok(())
    });
}
