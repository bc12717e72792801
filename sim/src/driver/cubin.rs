//! Finds the PTX, and the registers that ptxas assigned, in a module image.

use std::collections::BTreeMap;
use std::ffi::CStr;

use elf::ElfBytes;
use elf::endian::LittleEndian;
use elf::file::{Class, FileHeader};

use super::status::{Code, Error, Outcome, refuse};

const ELF_HEADER_BYTES: usize = 64;
/// Records of `.nv.info` have a format, an attribute and 16 bits. In this format those are the
/// length of a payload.
const SIZED_RECORD: u8 = 4;
/// Its payload is a kernel's symbol and its registers for each thread.
const REGISTER_COUNT: u8 = 0x2f;

pub(super) struct Image {
    pub ptx: String,
    pub is_cubin: bool,
    /// By kernel. PTX text has none.
    pub registers: BTreeMap<String, u32>,
}

impl From<elf::ParseError> for Error {
    fn from(error: elf::ParseError) -> Self {
        Self::new(Code::INVALID_IMAGE, format!("the cubin is malformed: {error}"))
    }
}

/// # Safety
/// `image` points to a whole cubin or to a C string; the C API gives no length.
pub(super) unsafe fn read(image: *const u8) -> Outcome<Image> {
    // SAFETY: a cubin's identification has zeros in it too.
    let text = unsafe { CStr::from_ptr(image.cast()) };
    if !text.to_bytes().starts_with(&elf::abi::ELFMAGIC) {
        return parse(text.to_bytes());
    }
    // SAFETY: a cubin starts with this header.
    let header = unsafe { std::slice::from_raw_parts(image, ELF_HEADER_BYTES) };
    let header =
        FileHeader::parse_tail((LittleEndian, Class::ELF64, 0, 0), &header[elf::abi::EI_NIDENT..])?;
    let sections = header.e_shoff + u64::from(header.e_shnum) * u64::from(header.e_shentsize);
    let segments = header.e_phoff + u64::from(header.e_phnum) * u64::from(header.e_phentsize);
    // SAFETY: both tables are inside the cubin, which ends with one of them.
    parse(unsafe { std::slice::from_raw_parts(image, sections.max(segments) as usize) })
}

pub(super) fn parse(bytes: &[u8]) -> Outcome<Image> {
    if !bytes.starts_with(&elf::abi::ELFMAGIC) {
        let Ok(ptx) = str::from_utf8(bytes) else {
            return refuse(Code::INVALID_IMAGE, "the image is neither a cubin nor PTX text");
        };
        let ptx = ptx.trim_end_matches('\0').to_owned();
        return Ok(Image { ptx, is_cubin: false, registers: BTreeMap::new() });
    }
    let file = ElfBytes::<LittleEndian>::minimal_parse(bytes)?;
    let section = |name| -> Outcome<Option<&[u8]>> {
        let data = file.section_header_by_name(name)?.map(|header| file.section_data(&header));
        Ok(data.transpose()?.map(|(bytes, _)| bytes))
    };
    let Some(lines) = section(".nv_debug_ptx_txt")? else {
        return refuse(
            Code::NO_BINARY_FOR_GPU,
            "this cubin holds no PTX; compile it with -lineinfo, or load its PTX",
        );
    };
    let mut registers = BTreeMap::new();
    let mut records = section(".nv.info")?.unwrap_or_default();
    while let [format, attribute, low, high, rest @ ..] = records {
        let length = if *format == SIZED_RECORD { u16::from_le_bytes([*low, *high]) } else { 0 };
        let (payload, rest) = rest.split_at(rest.len().min(length.into()));
        if let (REGISTER_COUNT, [symbol, count]) = (*attribute, payload.as_chunks().0)
            && let Some((symbols, names)) = file.symbol_table()?
        {
            let name =
                names.get(symbols.get(u32::from_le_bytes(*symbol) as usize)?.st_name as usize)?;
            registers.insert(name.to_owned(), u32::from_le_bytes(*count));
        }
        records = rest;
    }
    Ok(Image { ptx: String::from_utf8_lossy(lines).replace('\0', "\n"), is_cubin: true, registers })
}
