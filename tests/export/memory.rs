//! Memory for an exported library, in which a stray access shows.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use cudarc::driver::result as cuda;

/// No float that is read before it is written passes for a number.
const POISON: u8 = 0xff;

/// On the host it ends where a page that cannot be touched begins. The simulator checks a GPU's by itself.
pub struct Memory {
    pub address: usize,
    pub bytes: usize,
    /// The start and the length of the host's pages.
    pages: Option<(usize, usize)>,
}

impl Memory {
    pub fn new(bytes: usize, is_on_gpu: bool) -> Self {
        const PAGE: usize = 1 << 16;
        if is_on_gpu {
            // SAFETY: the thread has a context.
            let address = unsafe { cuda::malloc_sync(bytes.max(1)) }.unwrap() as usize;
            return Self { address, bytes, pages: None };
        }
        let (usable, access) = (bytes.next_multiple_of(PAGE), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the pages are new, and what is filled lies within them.
        unsafe {
            let start = libc::mmap(
                null_mut(),
                usable + PAGE,
                access,
                libc::MAP_PRIVATE | libc::MAP_ANON,
                -1,
                0,
            );
            assert_ne!(start, libc::MAP_FAILED, "{bytes} bytes");
            libc::mprotect(start.add(usable), PAGE, libc::PROT_NONE);
            start.add(usable - bytes).cast::<u8>().write_bytes(POISON, bytes.min(1 << 22));
            Self {
                address: start as usize + usable - bytes,
                bytes,
                pages: Some((start as usize, usable + PAGE)),
            }
        }
    }

    pub fn of(bytes: &[u8], is_on_gpu: bool) -> Self {
        let own = Self::new(bytes.len(), is_on_gpu);
        // SAFETY: it has that many bytes.
        unsafe {
            match is_on_gpu {
                true => cuda::memcpy_htod_sync(own.address as u64, bytes).unwrap(),
                false => (own.address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()),
            }
        }
        own
    }

    pub fn read(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.bytes];
        // SAFETY: it has that many bytes.
        unsafe {
            match self.pages {
                None => cuda::memcpy_dtoh_sync(&mut bytes, self.address as u64).unwrap(),
                Some(_) => bytes.as_mut_ptr().copy_from(self.address as *const u8, self.bytes),
            }
        }
        bytes
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: nothing uses it after this.
        unsafe {
            match self.pages {
                None => _ = cuda::free_sync(self.address as u64),
                Some((start, length)) => _ = libc::munmap(start as *mut _, length),
            }
        }
    }
}
