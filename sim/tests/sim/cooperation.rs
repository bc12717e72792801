//! Control flow, memory spaces, and threads that work together, from real NVRTC output.

use cudarc::driver::PushKernelArg;
use cudarc::nvrtc::Ptx;

use crate::gpu::{compile, run, scrambled, shape, stream};

fn small_integers(count: usize) -> Vec<i32> {
    (0..count).map(|index| (scrambled(index) % 1000) as i32 - 500).collect()
}

#[test]
#[ignore = "needs sim/run"]
fn calls_local_arrays_and_divergent_loops() {
    let source = r#"
        struct Orbit { int steps; long long peak; };
        __constant__ int weights[3] = {2, 3, 5};
        __device__ __noinline__ Orbit collatz(long long n) {
            Orbit orbit = {0, n};
            for (; n > 1; orbit.steps++) {
                n = n % 2 ? 3 * n + 1 : n / 2;
                orbit.peak = max(orbit.peak, n);
            }
            return orbit;
        }
        __device__ __noinline__ void bump(int* anywhere, int by) { *anywhere += by; }
        extern "C" __global__ void k(int* out, const int* in) {
            __shared__ int mine[70];
            int t = threadIdx.x, squares[16];
            for (int j = 0; j < 16; j++) squares[j] = j * j + t;
            mine[t] = 1; out[t] = 2;
            Orbit orbit = collatz(t + 1);
            int* target = t % 3 == 0 ? mine + t : t % 3 == 1 ? out + t : squares + (in[t] & 15);
            bump(target, orbit.steps);
            out[t] += mine[t] + squares[in[t] & 15];
            out[t] += weights[t % 3] * orbit.peak + collatz(t % 5).steps;
        }"#;
    let orbit = |start: i32| {
        let next = |n: &i32| (*n > 1).then(|| if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
        let all: Vec<_> = std::iter::successors(Some(start), next).collect();
        (all.len() as i32 - 1, all.into_iter().max().unwrap())
    };
    let input = small_integers(70);
    let expected = (0..70).zip(&input).map(|(t, x)| {
        let (steps, peak) = orbit(t + 1);
        3 + steps + (x & 15).pow(2) + t + [2, 3, 5][t as usize % 3] * peak + orbit(t % 5).0
    });
    assert_eq!(run::<_, i32>(source, shape(1, 70, 0), &input, 70), expected.collect::<Vec<_>>());
}

#[test]
#[ignore = "needs sim/run"]
fn rows_are_summed_with_vector_loads_shuffles_and_dynamic_shared_memory() {
    let source = r#"
        extern "C" __global__ void k(float* out, const float4* __restrict__ in) {
            extern __shared__ float partial[];
            float sum = 0;
            for (int i = threadIdx.x; i < 250; i += blockDim.x) {
                float4 v = in[blockIdx.x * 250 + i];
                sum += v.x + 2 * v.y + 3 * v.z + 4 * v.w;
            }
            for (int by = 16; by; by /= 2) sum += __shfl_xor_sync(~0u, sum, by);
            if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
            __syncthreads();
            if (threadIdx.x == 0) out[blockIdx.x] = partial[0] + partial[1] + partial[2];
        }"#;
    let input: Vec<f32> = small_integers(5000).into_iter().map(|x| x as f32).collect();
    let sum =
        |row: &[f32]| row.iter().zip([1.0, 2.0, 3.0, 4.0].iter().cycle()).map(|(x, w)| x * w).sum();
    let expected: Vec<f32> = input.chunks(1000).map(sum).collect();
    assert_eq!(run::<_, f32>(source, shape(5, 96, 12), &input, 5), expected);
}

#[test]
#[ignore = "needs sim/run"]
fn shuffles_votes_and_barrier_reductions() {
    type Expected = fn(&[i32], usize) -> i32;
    let cases: &[(&str, Expected)] = &[
        ("__shfl_up_sync(~0u, x, 3)", |x, t| x[if t < 3 { t } else { t - 3 }]),
        ("__shfl_up_sync(~0u, x, 3, 8)", |x, t| x[if t % 8 < 3 { t } else { t - 3 }]),
        ("__shfl_down_sync(~0u, x, 5, 16)", |x, t| x[if t % 16 > 10 { t } else { t + 5 }]),
        ("__shfl_sync(~0u, x, t + 1, 4)", |x, t| x[t / 4 * 4 + (t + 1) % 4]),
        ("__shfl_xor_sync(~0u, (long long)x << 32, 9) >> 32", |x, t| x[t ^ 9]),
        ("__shfl_xor_sync(t < 16 ? 0xffff : 0xffff0000, x, 1)", |x, t| x[t ^ 1]),
        ("t < 8 ? __shfl_xor_sync(0xff, x, 7) : 0", |x, t| if t < 8 { x[t ^ 7] } else { 0 }),
        ("__ballot_sync(~0u, x > 0)", |x, _| {
            (0..32).fold(0, |all, t| all | i32::from(x[t] > 0) << t)
        }),
        ("__all_sync(~0u, t < 31) + 2 * __any_sync(~0u, t == 31)", |_, _| 2),
        ("__reduce_min_sync(~0u, x)", |x, _| *x.iter().min().unwrap()),
        ("__syncthreads_count(x < 0)", |x, _| x.iter().filter(|x| **x < 0).count() as i32),
        ("__syncthreads_and(t < 32) + 2 * __syncthreads_or(t > 32)", |_, _| 1),
    ];
    let stores: String =
        cases.iter().map(|case| format!("out[t] = {}; out += 32;", case.0)).collect();
    let source = format!(
        r#"extern "C" __global__ void k(int* out, const int* in) {{
            int t = threadIdx.x, x = in[t];
            {stores}
        }}"#
    );
    let input = small_integers(32);
    let results: Vec<i32> = run(&source, shape(1, 32, 0), &input, 32 * cases.len());
    for ((expression, expected), results) in cases.iter().zip(results.chunks(32)) {
        assert_eq!(
            results,
            (0..32).map(|t| expected(&input, t)).collect::<Vec<_>>(),
            "{expression}"
        );
    }
}

#[test]
#[ignore = "needs sim/run"]
fn atomics_meet_on_one_word_and_ptx_text_loads() {
    let source = r#"
        struct Scale { signed char sign; long long factor; };
        extern "C" __global__ void k(int* words, long long* total, const int* in, Scale scale) {
            int x = in[blockIdx.x * blockDim.x + threadIdx.x];
            if (*(volatile int*)words > x) atomicMin(words, x);
            atomicAdd(words + 2, atomicCAS(words + 1, 0, 77) == 0);
            atomicAdd((unsigned long long*)total, x * scale.sign * scale.factor);
        }"#;
    #[repr(C)]
    struct Scale(i8, i64);
    // SAFETY: plain data with C's layout.
    unsafe impl cudarc::driver::DeviceRepr for Scale {}

    let stream = stream();
    let ptx = Ptx::from_src(compile(source, &["-arch=sm_80"]).ptx);
    let function = stream.context().load_module(ptx).unwrap().load_function("k").unwrap();
    let input = small_integers(300);
    let on_device = stream.clone_htod(&input).unwrap();
    let (mut words, mut total) =
        (stream.alloc_zeros::<i32>(3).unwrap(), stream.alloc_zeros::<i64>(1).unwrap());
    let mut launch = stream.launch_builder(&function);
    launch.arg(&mut words).arg(&mut total).arg(&on_device).arg(&Scale(-1, 1 << 33));
    // SAFETY: the arguments match the kernel's parameters.
    unsafe { launch.launch(shape(3, 100, 0)) }.unwrap();
    assert_eq!(stream.clone_dtoh(&words).unwrap(), [*input.iter().min().unwrap(), 77, 1]);
    assert_eq!(stream.clone_dtoh(&total).unwrap(), [-i64::from(input.iter().sum::<i32>()) << 33]);
}
