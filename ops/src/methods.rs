//! The standard operators as methods.

use std::ops::Range;

use crate::prelude::*;
use crate::*;

mod sealed {
    pub trait Sealed {}
    impl Sealed for optask::Tensor {}
}

/// Declares the trait and implements it from one list. `$x` names the receiver in the bodies.
macro_rules! methods {
    (
        constructors {
            $($(#[$maker_doc:meta])* fn $maker:ident($($setting:ident: $setting_ty:ty),*) = $make:expr;)*
        }
        $x:ident;
        $($(#[$doc:meta])* fn $name:ident($($parameter:ident: $ty:ty),*) $(-> $output:ty)? = $call:expr;)*
    ) => {
        /// The standard operators as methods of [`Tensor`], with their default arguments.
        ///
        /// For the other arguments and optional slots, use the operator itself:
        /// `Gelu::new(&x).tanh(true).apply()`.
        pub trait TensorOps: sealed::Sealed {
            $(
                $(#[$maker_doc])*
                #[track_caller]
                fn $maker($($setting: $setting_ty),*) -> Result<Tensor> {
                    $make
                }
            )*

            /// A part of the tensor, by NumPy's rules: `x.at((0, .., -3..))` is `x[0, :, -3:]`.
            ///
            /// A position removes its axis, and a negative one counts from the end. A range is cut
            /// to its axis, and axes that are left out stay whole.
            #[track_caller]
            fn at(&self, subscript: impl Subscript) -> Result<Tensor>;

            $(
                $(#[$doc])*
                #[track_caller]
                fn $name(&self, $($parameter: $ty),*) -> Result<output!($($output)?)>;
            )*
        }

        impl TensorOps for Tensor {
            fn at(&self, subscript: impl Subscript) -> Result<Tensor> {
                subscript::at(self, &subscript.picks())
            }

            $(fn $name(&self, $($parameter: $ty),*) -> Result<output!($($output)?)> {
                let $x = self;
                $call.apply()
            })*
        }
    };
}

/// A method's result, which is one tensor unless it says otherwise.
macro_rules! output {
    () => {
        Tensor
    };
    ($output:ty) => {
        $output
    };
}

/// The result of a method that is no single operator.
struct Done(Result<Tensor>);

impl Done {
    fn apply(self) -> Result<Tensor> {
        self.0
    }
}

/// The order of the axes of `x` in which `a` and `b` have changed places.
#[track_caller]
fn swapped(x: &Tensor, a: i64, b: i64) -> Result<Vec<i64>> {
    let mut order = Vec::from_iter(0..x.rank() as i64);
    order.swap(x.axis(a)?, x.axis(b)?);
    Ok(order)
}

methods! {
    constructors {
        /// Uniform f32 numbers in [0, 1), on the current device: [`Rand`].
        fn rand(shape: &[usize]) = Rand::new(shape).apply();
        /// Uniform f32 numbers in [`low`, `high`).
        fn uniform(shape: &[usize], low: f32, high: f32) = random::uniform(shape, low, high);
        /// Standard normal f32 numbers: [`Randn`].
        fn randn(shape: &[usize]) = Randn::new(shape).apply();
        /// Uniform i64 numbers in `range`: [`RandInt`].
        fn randint(shape: &[usize], range: Range<i64>) = RandInt::new(shape, range.start, range.end).apply();
        /// The i64 numbers from 0 up to `count`: [`Arange`].
        fn arange(count: usize) = Arange::new(count).apply();
        /// `count` evenly spaced f32 numbers from `start` to `end`: [`Linspace`].
        fn linspace(start: f32, end: f32, count: usize) = Linspace::new(start, end, count).apply();
        /// The same in f64.
        fn linspace_f64(start: f64, end: f64, count: usize) = ranges::DoubleLinspace::new(start, end, count).apply();
        /// The f32 identity matrix: [`Eye`].
        fn eye(size: usize) = Eye::new(size).apply();
        /// Joins tensors of one shape along a new axis: [`Stack`].
        fn stack(tensors: &[Tensor], axis: i64) = Stack::new(tensors).axis(axis).apply();
    }
    x;
    /// [`Abs`] of each element.
    fn abs() = Abs::new(x);
    /// [`Exp`] of each element.
    fn exp() = Exp::new(x);
    /// [`Log`] of each element.
    fn log() = Log::new(x);
    /// [`Sqrt`] of each element.
    fn sqrt() = Sqrt::new(x);
    /// [`Rsqrt`] of each element.
    fn rsqrt() = Rsqrt::new(x);
    /// [`Sin`] of each element.
    fn sin() = Sin::new(x);
    /// [`Cos`] of each element.
    fn cos() = Cos::new(x);
    /// [`Tanh`] of each element.
    fn tanh() = Tanh::new(x);
    /// [`Erf`] of each element.
    fn erf() = Erf::new(x);
    /// [`Sigmoid`] of each element.
    fn sigmoid() = Sigmoid::new(x);
    /// [`Relu`] of each element.
    fn relu() = Relu::new(x);
    /// [`Silu`] of each element.
    fn silu() = Silu::new(x);
    /// [`Softplus`] of each element.
    fn softplus() = Softplus::new(x);
    /// [`LogSigmoid`] of each element.
    fn log_sigmoid() = LogSigmoid::new(x);
    /// [`Mish`] of each element.
    fn mish() = Mish::new(x);
    /// [`Gelu`] of each element.
    fn gelu() = Gelu::new(x);
    /// [`LeakyRelu`] of each element.
    fn leaky_relu(slope: impl Float) = LeakyRelu::new(x).slope(slope);
    /// [`Elu`] of each element.
    fn elu(alpha: impl Float) = Elu::new(x).alpha(alpha);
    /// [`PRelu`] with one slope, or one for each channel on axis 1.
    fn prelu(slope: &Tensor) = PRelu::new(x, &compositions::per_channel(x, slope)?);
    /// The scaled [`Elu`] of self-normalising networks.
    fn selu() = Done(compositions::selu(x));
    /// `alpha * elu(x / alpha)`, whose slope is continuous.
    fn celu(alpha: impl Float) = Done(compositions::celu(x, alpha.to_f64()));
    /// Keeps each element between 0 and 6.
    fn relu6() = Clamp::new(x).min(0.0).max(6.0);
    /// Keeps each element between -1 and 1.
    fn hard_tanh() = Clamp::new(x).min(-1.0).max(1.0);
    /// `relu6(x + 3) / 6`.
    fn hard_sigmoid() = Done(compositions::hard_sigmoid(x));
    /// Each element times its [`hard_sigmoid`](Self::hard_sigmoid).
    fn hard_swish() = Done(compositions::hard_swish(x));
    /// The first half of `axis`, times the sigmoid of the second.
    fn glu(axis: i64) = Done(compositions::glu(x, axis));
    /// Keeps each element between two bounds: [`Clamp`].
    fn clamp(min: impl Float, max: impl Float) = Clamp::new(x).min(min).max(max);
    /// `silu(self) * other`: [`SwiGlu`].
    fn swi_glu(other: &Tensor) = SwiGlu::new(x, other);

    /// Raises each element to a power: [`Pow`].
    fn pow(exponent: &Tensor) = Pow::new(x, exponent);
    /// Raises each element to one power: [`PowScalar`].
    fn powf(exponent: impl Float) = PowScalar::new(x, exponent);
    /// The larger of each pair: [`Maximum`].
    fn maximum(other: &Tensor) = Maximum::new(x, other);
    /// The smaller of each pair: [`Minimum`].
    fn minimum(other: &Tensor) = Minimum::new(x, other);
    /// Where this equals `other`: [`Equal`].
    fn equal(other: &Tensor) = Equal::new(x, other);
    /// Where this is less than `other`: [`Less`].
    fn less(other: &Tensor) = Less::new(x, other);
    /// Where this is greater than `other`: [`Greater`].
    fn greater(other: &Tensor) = Greater::new(x, other);
    /// Where this differs from `other`: [`NotEqual`].
    fn not_equal(other: &Tensor) = NotEqual::new(x, other);
    /// Where this is at most `other`: [`LessEqual`].
    fn less_equal(other: &Tensor) = LessEqual::new(x, other);
    /// Where this is at least `other`: [`GreaterEqual`].
    fn greater_equal(other: &Tensor) = GreaterEqual::new(x, other);
    /// Where both this and `other` are true: [`LogicalAnd`].
    fn logical_and(other: &Tensor) = LogicalAnd::new(x, other);
    /// Where this or `other` is true: [`LogicalOr`].
    fn logical_or(other: &Tensor) = LogicalOr::new(x, other);
    /// Where this is false: [`LogicalNot`].
    fn logical_not() = LogicalNot::new(x);
    /// Takes `a` where this is true, and `b` elsewhere: [`Where`].
    fn if_else(a: &Tensor, b: &Tensor) = Where::new(x, a, b);

    /// [`Sum`] of all the elements.
    fn sum() = Sum::new(x);
    /// [`Sum`] over `axes`, which the result does not have.
    fn sum_over(axes: &[i64]) = Sum::new(x).axes(axes);
    /// [`Mean`] of all the elements.
    fn mean() = Mean::new(x);
    /// [`Mean`] over `axes`, which the result does not have.
    fn mean_over(axes: &[i64]) = Mean::new(x).axes(axes);
    /// [`Prod`] of all the elements.
    fn prod() = Prod::new(x);
    /// [`Prod`] over `axes`, which the result does not have.
    fn prod_over(axes: &[i64]) = Prod::new(x).axes(axes);
    /// [`Max`] of all the elements.
    fn max() = Max::new(x);
    /// [`Max`] over `axes`, which the result does not have.
    fn max_over(axes: &[i64]) = Max::new(x).axes(axes);
    /// [`Min`] of all the elements.
    fn min() = Min::new(x);
    /// [`Min`] over `axes`, which the result does not have.
    fn min_over(axes: &[i64]) = Min::new(x).axes(axes);
    /// [`Variance`] of all the elements.
    fn variance() = Variance::new(x);
    /// [`Variance`] over `axes`, which the result does not have.
    fn variance_over(axes: &[i64]) = Variance::new(x).axes(axes);
    /// [`LogSumExp`] of all the elements.
    fn log_sum_exp() = LogSumExp::new(x);
    /// [`LogSumExp`] over `axes`, which the result does not have.
    fn log_sum_exp_over(axes: &[i64]) = LogSumExp::new(x).axes(axes);
    /// Where the largest element along `axis` is: [`ArgMax`].
    fn argmax(axis: i64) = ArgMax::new(x).axis(axis);
    /// The `k` largest elements along the last axis, and their indices: [`TopK`].
    fn top_k(k: usize) -> (Tensor, Tensor) = TopK::new(x, k);
    /// The elements along `axis`, smallest first, and their indices: [`Sort`].
    fn sort(axis: i64) -> (Tensor, Tensor) = Sort::new(x).axis(axis);
    /// The indices of the elements along `axis`, smallest first: [`ArgSort`].
    fn argsort(axis: i64) = ArgSort::new(x).axis(axis);
    /// The running sum along `axis`: [`CumSum`].
    fn cumsum(axis: i64) = CumSum::new(x).axis(axis);
    /// [`Softmax`] along `axis`.
    fn softmax(axis: i64) = Softmax::new(x).axis(axis);
    /// [`LogSoftmax`] along `axis`.
    fn log_softmax(axis: i64) = LogSoftmax::new(x).axis(axis);

    /// The same elements under a shape in which one extent may be -1, for whatever is left over: [`Reshape`].
    fn view(shape: &[i64]) = Reshape::new(x, shape);
    /// Merges the axes from `start` on: [`Flatten`].
    fn flatten(start: i64) = Flatten::new(x).start(start);
    /// Adds an axis of extent 1: [`Unsqueeze`].
    fn unsqueeze(axis: i64) = Unsqueeze::new(x).axis(axis);
    /// Removes an axis of extent 1: [`Squeeze`].
    fn squeeze(axis: i64) = Squeeze::new(x).axis(axis);
    /// Swaps two axes: [`Transpose`].
    fn transpose(a: i64, b: i64) = Transpose::new(x, swapped(x, a, b)?);
    /// Cuts `axis` into pieces of these sizes: [`Split`].
    fn split(axis: i64, sizes: &[usize]) -> Vec<Tensor> = Split::new(x, sizes).axis(axis);
    /// Picks elements along `axis`: [`Gather`].
    fn gather(axis: i64, ids: &Tensor) = Gather::new(x, ids).axis(axis);
    /// Picks whole slices along `axis`: [`IndexSelect`].
    fn index_select(axis: i64, ids: &Tensor) = IndexSelect::new(x, ids).axis(axis);
    /// Adds `src` at `ids` along `axis`: [`ScatterAdd`].
    fn scatter_add(axis: i64, ids: &Tensor, src: &Tensor) = ScatterAdd::new(x, ids, src).axis(axis);
    /// The rows of `table` that these ids name: [`Embedding`].
    fn embedding(table: &Tensor) = Embedding::new(x, table);

    /// The matrix product: [`Matmul`].
    fn matmul(other: &Tensor) = Matmul::new(x, other);
    /// [`Linear`], where `w` is `[outputs, inputs]`.
    fn linear(w: &Tensor, bias: Option<&Tensor>) = Linear::new(x, w).bias(bias);
    /// [`Conv2d`] with stride 1 and no padding.
    fn conv2d(w: &Tensor, bias: Option<&Tensor>) = Conv2d::new(x, w).bias(bias);
    /// [`Conv`] with stride 1 and no padding, over as many axes as `w` has after its first two.
    fn conv(w: &Tensor, bias: Option<&Tensor>) = Conv::new(x, w).bias(bias);
    /// [`ConvTranspose`] with no padding.
    fn conv_transpose(w: &Tensor, bias: Option<&Tensor>, stride: &[usize]) = ConvTranspose::new(x, w).bias(bias).stride(stride);
    /// [`MaxPool`] over the last axes, with no padding.
    fn max_pool(size: &[usize], stride: &[usize]) = MaxPool::new(x, size).stride(stride);
    /// [`AvgPool`] over the last axes, with no padding.
    fn avg_pool(size: &[usize], stride: &[usize]) = AvgPool::new(x, size).stride(stride);
    /// Gives the last axes these extents: [`AdaptiveMaxPool`].
    fn adaptive_max_pool(size: &[usize]) = AdaptiveMaxPool::new(x, size);
    /// Gives the last axes these extents: [`AdaptiveAvgPool`].
    fn adaptive_avg_pool(size: &[usize]) = AdaptiveAvgPool::new(x, size);
    /// Gives the last axes these extents: [`Interpolate`].
    fn interpolate(size: &[usize], mode: Interpolation) = Interpolate::new(x).size(size).mode(mode);
    /// [`MaxPool2d`] with no padding.
    fn max_pool2d(size: [usize; 2], stride: [usize; 2]) = MaxPool2d::new(x, size, stride);
    /// [`AvgPool2d`] with no padding.
    fn avg_pool2d(size: [usize; 2], stride: [usize; 2]) = AvgPool2d::new(x, size, stride);
    /// [`LayerNorm`] over the last axis.
    fn layer_norm(gain: &Tensor, bias: &Tensor) = LayerNorm::new(x).gain(gain).bias(bias);
    /// [`RmsNorm`] over the last axis.
    fn rms_norm(gain: &Tensor) = RmsNorm::new(x, gain);
    /// [`GroupNorm`] with no scale and no shift.
    fn group_norm(groups: usize) = GroupNorm::new(x, groups);
    /// Normalises each channel of each sample by itself: [`GroupNorm`] with a group for each.
    fn instance_norm() = GroupNorm::new(x, x.shape().get(1).map_or(1, |&channels| channels.max(1)));
    /// Scales the vectors along `axis` to a length of 1: [`Normalize`].
    fn normalize(axis: i64) = Done(compositions::normalize(x, axis, 1e-12));
    /// The cosine of the angle between the vectors along `axis`, with broadcasting. A length counts as at least 1e-8.
    fn cosine_similarity(other: &Tensor, axis: i64) = Done(compositions::cosine_similarity(x, other, axis));
    /// Zeroes each element with probability `p`: [`Dropout`].
    fn dropout(p: impl Float) = Dropout::new(x).p(p);
    /// Rotary position encoding: [`Rope`].
    fn rope(base: impl Float) = Rope::new(x).base(base);

    /// [`CrossEntropy`] of these logits.
    fn cross_entropy(targets: &Tensor) = CrossEntropy::new(x, targets);
    /// The mean squared difference: [`MseLoss`].
    fn mse_loss(target: &Tensor) = MseLoss::new(x, target);
    /// [`NllLoss`] of these log-probabilities.
    fn nll_loss(targets: &Tensor) = NllLoss::new(x, targets);
    /// The mean absolute difference: [`SmoothL1Loss`] with a `beta` of 0.
    fn l1_loss(target: &Tensor) = SmoothL1Loss::new(x, target).beta(0.0);
    /// [`SmoothL1Loss`], whose parabola ends at `beta`.
    fn smooth_l1_loss(target: &Tensor, beta: impl Float) = SmoothL1Loss::new(x, target).beta(beta);
    /// Half the squared difference up to `delta`, and a straight line from there: `delta` times [`SmoothL1Loss`].
    fn huber_loss(target: &Tensor, delta: impl Float) = Done(compositions::huber_loss(x, target, delta.to_f64()));
    /// [`KlDivLoss`] of these log-probabilities.
    fn kl_div_loss(target: &Tensor) = KlDivLoss::new(x, target);
    /// The mean over the rows of `1 - cosine` where the sign is 1, and of `max(cosine - margin, 0)` where it is -1.
    fn cosine_embedding_loss(other: &Tensor, signs: &Tensor, margin: impl Float) =
        Done(compositions::cosine_embedding_loss(x, other, signs, margin.to_f64()));
    /// [`BceLoss`] of these probabilities.
    fn bce_loss(target: &Tensor) = BceLoss::new(x, target);
    /// [`BceWithLogits`] of these logits.
    fn bce_with_logits(target: &Tensor) = BceWithLogits::new(x, target);
}
