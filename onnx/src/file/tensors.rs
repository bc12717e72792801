//! The element types and the data of stored tensors.

use std::borrow::Cow;

use bytemuck::{Pod, cast_slice};
use optask::{DType, Error, Result, Tensor, bf16, f16};

use super::Folder;
use super::proto::TensorProto;
use crate::run::{Array, Number};
use crate::{ensure, limits};

/// ONNX's element types, by their numbers.
const TYPE_NAMES: &str = "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 \
    uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 \
    float4e2m1 float8e8m0 uint2 int2 float6e2m3 float6e3m2";

/// The element type of this number, or the name of one that optask lacks.
pub fn dtype_of(code: i64) -> Result<DType, String> {
    Ok(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        16 => DType::BF16,
        _ => {
            let name = usize::try_from(code).ok().and_then(|it| TYPE_NAMES.split(' ').nth(it));
            return Err(name.map_or_else(|| format!("number {code}"), str::to_owned));
        }
    })
}

/// A stored tensor whose data fit its shape.
pub struct Contents<'a> {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> Contents<'a> {
    pub fn of(proto: &'a TensorProto, folder: Option<&Folder>) -> Result<Self> {
        let dtype = dtype_of(proto.data_type().into())
            .map_err(|name| Error::message(format!("the type {name} is not supported")))?;
        let shape = limits::shape_of(&proto.dims)?;
        let length = limits::elements(&shape)? * dtype.size();
        ensure(proto.segment.is_empty(), || "a tensor in segments is not supported")?;
        let bytes: Cow<'_, [u8]> = match (proto.data_location(), &proto.raw_data) {
            (0, Some(raw)) if !raw.is_empty() => Cow::Borrowed(raw),
            (0, _) => listed(proto, dtype),
            (1, _) => {
                let nowhere = "it has external data, which only a model from a file can have";
                let folder = folder.ok_or_else(|| Error::message(nowhere))?;
                folder.read(&proto.external_data, length)?.into()
            }
            (other, _) => return Err(Error::message(format!("its data's location is {other}"))),
        };
        ensure(bytes.len() == length, || {
            format!("it has {} bytes of data, but {dtype}{shape:?} needs {length}", bytes.len())
        })?;
        Ok(Self { dtype, shape, bytes })
    }

    pub fn tensor(&self) -> Result<Tensor> {
        from_bytes(self.dtype, &self.shape, &self.bytes)
    }

    pub fn array(&self) -> Array {
        let elements = self.bytes.chunks_exact(self.dtype.size());
        let elements = elements.map(|bytes| Number::from_bytes(self.dtype, bytes));
        Array::new(self.dtype, self.shape.clone(), elements)
    }
}

/// The bytes of elements that are stored as a list of numbers.
fn listed(proto: &TensorProto, dtype: DType) -> Cow<'_, [u8]> {
    match dtype {
        DType::F32 => cast_slice(&proto.float_data).into(),
        DType::F64 => cast_slice(&proto.double_data).into(),
        DType::I64 => cast_slice(&proto.int64_data).into(),
        _ => {
            let low = |word: &i32| word.to_le_bytes().into_iter().take(dtype.size());
            proto.int32_data.iter().flat_map(low).collect()
        }
    }
}

/// A tensor on the current device, from whole elements in little-endian order.
pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
    fn aligned<T: Pod>(bytes: &[u8]) -> Cow<'_, [T]> {
        bytemuck::try_cast_slice(bytes).map(Cow::Borrowed).unwrap_or_else(|_| {
            let mut elements = vec![T::zeroed(); bytes.len() / size_of::<T>()];
            bytemuck::cast_slice_mut(&mut elements).copy_from_slice(bytes);
            elements.into()
        })
    }
    match dtype {
        DType::F32 => Tensor::from_slice::<f32>(&aligned(bytes), shape),
        DType::F64 => Tensor::from_f64(&aligned(bytes), shape),
        DType::F16 => Tensor::from_slice::<f16>(&aligned(bytes), shape),
        DType::BF16 => Tensor::from_slice::<bf16>(&aligned(bytes), shape),
        DType::I8 => Tensor::from_slice::<i8>(&aligned(bytes), shape),
        DType::I32 => Tensor::from_slice::<i32>(&aligned(bytes), shape),
        DType::I64 => Tensor::from_slice::<i64>(&aligned(bytes), shape),
        DType::U8 => Tensor::from_slice(bytes, shape),
        DType::Bool => Tensor::from_slice(&Vec::from_iter(bytes.iter().map(|&it| it != 0)), shape),
        other => Err(Error::message(format!("ONNX files hold no {other}"))),
    }
}

/// Computes a tensor, and gives its elements in little-endian order.
pub fn to_bytes(tensor: &Tensor) -> Result<Vec<u8>> {
    Ok(match tensor.dtype() {
        DType::F32 => cast_slice(&tensor.to_vec::<f32>()?).to_vec(),
        DType::F64 => cast_slice(&tensor.to_vec::<f64>()?).to_vec(),
        DType::F16 => cast_slice(&tensor.to_vec::<f16>()?).to_vec(),
        DType::BF16 => cast_slice(&tensor.to_vec::<bf16>()?).to_vec(),
        DType::I8 => cast_slice(&tensor.to_vec::<i8>()?).to_vec(),
        DType::I32 => cast_slice(&tensor.to_vec::<i32>()?).to_vec(),
        DType::I64 => cast_slice(&tensor.to_vec::<i64>()?).to_vec(),
        DType::U8 => tensor.to_vec()?,
        DType::Bool => cast_slice(&tensor.to_vec::<bool>()?).to_vec(),
        other => return Err(Error::message(format!("ONNX files hold no {other}"))),
    })
}
