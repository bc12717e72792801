//! Layers of real networks, at their real sizes but for the batch.

use optask::ops::{
    Attention, AvgPool, BatchNorm, Conv, ConvTranspose, GroupNorm, Interpolate, Interpolation,
    MaxPool,
};
use optask::prelude::*;
use optask_gallery::Spelling;
use optask_gallery::timing::Case;

#[derive(Clone, Copy)]
pub struct Layer {
    pub name: &'static str,
    /// The function that has it here and in `benches/peers/with_layers.py`.
    pub kind: &'static str,
    shapes: &'static [&'static [usize]],
    pub settings: &'static [usize],
}

macro_rules! layers {
    ($($name:literal: $kind:ident($([$($extent:literal),*]),+ $(; $($setting:literal),+)?);)+) => {
        pub const LAYERS: &[Layer] = &[$(Layer {
            name: $name,
            kind: stringify!($kind),
            shapes: &[$(&[$($extent),*]),+],
            settings: &[$($($setting),+)?],
        }),+];
    };
}

layers! {
    // Stride, padding, dilation and groups.
    "conv/resnet-stem": conv([8, 3, 224, 224], [64, 3, 7, 7]; 2, 3, 1, 1);
    "conv/resnet-56": conv([8, 64, 56, 56], [64, 64, 3, 3]; 1, 1, 1, 1);
    "conv/resnet-14": conv([8, 256, 14, 14], [256, 256, 3, 3]; 1, 1, 1, 1);
    "conv/resnet-7": conv([8, 512, 7, 7], [512, 512, 3, 3]; 1, 1, 1, 1);
    "conv/resnet-strided": conv([8, 128, 28, 28], [256, 128, 3, 3]; 2, 1, 1, 1);
    "conv/resnet-bottleneck": conv([8, 256, 56, 56], [64, 256, 1, 1]; 1, 0, 1, 1);
    "conv/resnet-shortcut": conv([8, 256, 28, 28], [512, 256, 1, 1]; 2, 0, 1, 1);
    "conv/resnext-grouped": conv([8, 256, 28, 28], [256, 8, 3, 3]; 1, 1, 1, 32);
    "conv/mobilenet-depthwise": conv([8, 144, 56, 56], [144, 1, 3, 3]; 1, 1, 1, 144);
    "conv/mobilenet-strided": conv([8, 144, 56, 56], [144, 1, 3, 3]; 2, 1, 1, 144);
    "conv/convnext-depthwise": conv([8, 192, 28, 28], [192, 1, 7, 7]; 1, 3, 1, 192);
    "conv/deeplab-dilated": conv([2, 256, 33, 33], [256, 256, 3, 3]; 1, 2, 2, 1);
    "conv/vit-patches": conv([8, 3, 224, 224], [384, 3, 16, 16]; 16, 0, 1, 1);
    "conv/whisper": conv([1, 384, 3000], [384, 384, 3]; 2, 1, 1, 1);
    "conv/hifigan-dilated": conv([1, 128, 8192], [128, 128, 7]; 1, 9, 3, 1);
    "conv/unet-3d": conv([1, 32, 16, 32, 32], [32, 32, 3, 3, 3]; 1, 1, 1, 1);
    // Stride and padding.
    "transposed/dcgan": conv_transpose([16, 256, 8, 8], [256, 128, 4, 4]; 2, 1);
    "transposed/unet": conv_transpose([2, 256, 56, 56], [256, 128, 2, 2]; 2, 0);
    "transposed/hifigan": conv_transpose([1, 256, 1024], [256, 128, 16]; 8, 4);
    // Size, stride and padding.
    "pool/resnet-max": max_pool([8, 64, 112, 112]; 3, 2, 1);
    "pool/vgg-max": max_pool([8, 256, 56, 56]; 2, 2, 0);
    "pool/densenet-mean": avg_pool([8, 128, 56, 56]; 2, 2, 0);
    "pool/inception-mean": avg_pool([8, 192, 35, 35]; 3, 1, 1);
    // The side of the result, and whether corners are aligned.
    "pool/resnet-global": adaptive_avg_pool([32, 2048, 7, 7]; 1);
    "pool/pspnet-adaptive": adaptive_avg_pool([2, 2048, 33, 33]; 6);
    "resize/fpn-nearest": nearest([8, 256, 32, 32]; 64);
    "resize/unet-bilinear": bilinear([4, 128, 64, 64]; 128, 0);
    "resize/deeplab-bilinear": bilinear([8, 21, 33, 33]; 129, 1);
    "resize/dino-bicubic": bicubic([1, 768, 37, 37]; 16);
    "norm/resnet-56": batch_norm([8, 256, 56, 56], [256], [256]);
    "norm/resnet-7": batch_norm([32, 512, 7, 7], [512], [512]);
    "norm/vit": layer_norm([8, 197, 768], [768], [768]);
    "norm/llama": rms_norm([512, 4096], [4096]);
    // Groups.
    "norm/diffusion-groups": group_norm([2, 320, 64, 64], [320], [320]; 32);
    "norm/cyclegan-instance": group_norm([2, 256, 64, 64], [256], [256]; 256);
    "activation/vit-gelu": gelu([4, 197, 3072]);
    "activation/mobilenet-hard-swish": hard_swish([16, 240, 28, 28]);
    "activation/llama-swiglu": swi_glu([512, 5632], [512, 5632]);
    // The axis.
    "softmax/deeplab-classes": softmax([8, 21, 129, 129]; 1);
    "softmax/vit-scores": softmax([8, 12, 197, 197]; 3);
    "softmax/llama-top-50": top_k([16, 128256]; 50);
    "softmax/bert-loss": cross_entropy([256, 30522], [256]);
    "dense/vit-projection": linear([8, 197, 768], [768, 768], [768]);
    "dense/vgg-head": linear([16, 4096], [1000, 4096], [1000]);
    "dense/vit-attention": attention([8, 12, 197, 64], [8, 12, 197, 64], [8, 12, 197, 64]);
    "dense/minilm-embedding": embedding([30522, 384], [16, 128]);
}

impl Layer {
    pub fn case(self) -> Result<Case> {
        optask::seed(0);
        let mut inputs =
            self.shapes.iter().map(|shape| Tensor::randn(shape)).collect::<Result<Vec<_>>>()?;
        match self.kind {
            "cross_entropy" => {
                inputs[1] = Tensor::randint(self.shapes[1], 0..self.shapes[0][1] as i64)?
            }
            "embedding" => {
                inputs[1] = Tensor::randint(self.shapes[1], 0..self.shapes[0][0] as i64)?
            }
            _ => {}
        }
        Case::new(inputs, Spelling::new(self.name, move |inputs| self.apply(inputs)))
    }

    fn apply(self, inputs: &[Tensor]) -> Result<Tensor> {
        let x = &inputs[0];
        match (self.kind, &inputs[1..], self.settings) {
            ("conv", [w], &[stride, pad, dilation, groups]) => Conv::new(x, w)
                .stride([stride])
                .pad([pad])
                .dilation([dilation])
                .groups(groups)
                .apply(),
            ("conv_transpose", [w], &[stride, pad]) => {
                ConvTranspose::new(x, w).stride([stride]).pad([pad]).apply()
            }
            ("max_pool", [], &[size, stride, pad]) => {
                MaxPool::new(x, [size; 2]).stride([stride]).pad([pad]).apply()
            }
            ("avg_pool", [], &[size, stride, pad]) => {
                AvgPool::new(x, [size; 2]).stride([stride]).pad([pad]).apply()
            }
            ("adaptive_avg_pool", [], &[side]) => x.adaptive_avg_pool(&[side; 2]),
            ("nearest", [], &[side]) => x.interpolate(&[side; 2], Interpolation::Nearest),
            ("bilinear", [], &[side, aligned]) => Interpolate::new(x)
                .size([side; 2])
                .mode(Interpolation::Linear)
                .align_corners(aligned == 1)
                .apply(),
            ("bicubic", [], &[side]) => x.interpolate(&[side; 2], Interpolation::Cubic),
            ("batch_norm", [gain, bias], []) => {
                Ok(BatchNorm::new(x, gain, bias, &bias.zeros_like()?, &gain.ones_like()?)
                    .apply()?
                    .0)
            }
            ("layer_norm", [gain, bias], []) => x.layer_norm(gain, bias),
            ("rms_norm", [gain], []) => x.rms_norm(gain),
            ("group_norm", [gain, bias], &[groups]) => {
                GroupNorm::new(x, groups).gain(gain).bias(bias).apply()
            }
            ("gelu", [], []) => x.gelu(),
            ("hard_swish", [], []) => x.hard_swish(),
            ("swi_glu", [gated], []) => x.swi_glu(gated),
            ("softmax", [], &[axis]) => x.softmax(axis as i64),
            ("top_k", [], &[k]) => Ok(x.top_k(k)?.0),
            ("cross_entropy", [targets], []) => x.cross_entropy(targets),
            ("linear", [w, bias], []) => x.linear(w, Some(bias)),
            ("attention", [k, v], []) => Attention::new(x, k, v).apply(),
            ("embedding", [ids], []) => ids.embedding(x),
            _ => Err(optask::Error::message(format!("{} does not fit its kind", self.name))),
        }
    }
}
