//! Tensors that take over a `Vec`, and lend their elements.

use optask::bf16;
use optask::optim::Sgd;
use optask::prelude::*;

use crate::{assert_refused, on_devices};

#[test]
fn the_cpu_copies_nothing_either_way() -> Result<()> {
    Device::Cpu.scope(|| {
        let elements = Vec::from_iter((0..1001).map(|n| n as f32));
        let address = elements.as_ptr();
        let x = Tensor::from_vec(elements, &[7, 143])?;
        assert_eq!(x.as_slice::<f32>()?.as_ptr(), address);
        let doubled = (&x + &x)?;
        let (first, second) = (doubled.as_slice::<f32>()?, doubled.as_slice::<f32>()?);
        assert_eq!(first.as_ptr(), second.as_ptr());
        drop((x, doubled));
        assert!(first.iter().enumerate().all(|(n, &it)| it == 2.0 * n as f32));
        Ok(())
    })
}

#[test]
fn a_step_leaves_lent_elements_as_they_were() {
    on_devices(|| {
        let mut weights = Param::new(Tensor::from_vec(vec![1f32; 37], &[37])?)?;
        let step = |weights: &mut Param| Sgd::new(0.25).step(weights, |it| it.value().sum());
        step(&mut weights)?;
        let lent = weights.value().as_slice::<f32>()?;
        step(&mut weights)?;
        assert_eq!(*lent, [0.75; 37]);
        assert_eq!(*weights.value().as_slice::<f32>()?, [0.5; 37]);
        Ok(())
    });
}

#[test]
fn any_type_and_size_is_shared_and_a_misfit_is_refused() {
    on_devices(|| {
        let third = Tensor::from_vec_f64(vec![1.0 / 3.0], &[])?;
        assert_eq!(*third.as_slice::<f64>()?, [1.0 / 3.0]);
        let flags = Tensor::from_vec(vec![true, false, false], &[3])?;
        assert_eq!(*flags.logical_not()?.as_slice::<bool>()?, [false, true, true]);
        assert!(Tensor::from_vec(Vec::<bf16>::new(), &[0, 3])?.as_slice::<bf16>()?.is_empty());
        assert_refused(Tensor::from_vec(vec![1, 2, 3], &[2, 2]), "4 elements, but 3 were given");
        assert!(flags.as_slice::<u8>().unwrap_err().to_string().contains("holds bool, not u8"));
        Ok(())
    });
}
