//! Calls the code that `copyplan compile examples/smooth.json --bindings rust` writes, and checks
//! every element.
//!
//! Usage: main [IMAGE]. IMAGE is smooth.cubin or smooth.fatbin; leave it out if nvcc linked the
//! kernels in. docs/c-api.md has the build commands.

use std::error::Error;
use std::ffi::{c_int, c_void, CStr};
use std::{env, fs, ptr, slice};

mod smooth {
    include!(concat!(env!("SMOOTH_DIR"), "/smooth_bindings.rs"));
}

unsafe extern "C" {
    fn cudaMalloc(pointer: *mut *mut c_void, bytes: usize) -> c_int;
    fn cudaMallocHost(pointer: *mut *mut c_void, bytes: usize) -> c_int;
    fn cudaMemcpy(dst: *mut c_void, src: *const c_void, bytes: usize, kind: c_int) -> c_int;
    fn cudaFree(pointer: *mut c_void) -> c_int;
    fn cudaFreeHost(pointer: *mut c_void) -> c_int;
}

const DEVICE_TO_HOST: c_int = 2;
const N: usize = 50;

fn check_cuda(error: c_int) -> Result<(), String> {
    if error == 0 {
        return Ok(());
    }
    Err(format!("CUDA error {error}"))
}

fn check(status: i32) -> Result<(), String> {
    if status == smooth::COPYPLAN_OK {
        return Ok(());
    }
    let message = unsafe { CStr::from_ptr(smooth::cp_smooth_error_message()) };
    Err(format!("{}: {}", smooth::code(status), message.to_string_lossy()))
}

fn smooth_on_device(input: &[f64], image: Option<&[u8]>) -> Result<Vec<f64>, String> {
    let mut result = vec![0.0; N * N * 4];
    let bytes = size_of_val(&result[..]);
    let image = image.map_or(ptr::null(), |bytes| bytes.as_ptr().cast());
    let (mut pinned, mut device, mut handle) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    let default_stream = ptr::null_mut();
    unsafe {
        check_cuda(cudaMallocHost(&mut pinned, size_of_val(input)))?;
        check_cuda(cudaMalloc(&mut device, bytes))?;
        slice::from_raw_parts_mut(pinned.cast(), input.len()).copy_from_slice(input);

        check(smooth::cp_smooth_create(&mut handle, image))?;
        check(smooth::cp_smooth_run(handle, device, pinned, N as i64, default_stream))?;
        check(smooth::cp_smooth_wait(handle, default_stream))?;
        smooth::cp_smooth_destroy(handle);

        check_cuda(cudaMemcpy(result.as_mut_ptr().cast(), device, bytes, DEVICE_TO_HOST))?;
        check_cuda(cudaFree(device))?;
        check_cuda(cudaFreeHost(pinned))?;
    }
    Ok(result)
}

fn main() -> Result<(), Box<dyn Error>> {
    let image = env::args_os().nth(1).map(fs::read).transpose()?;
    let input: Vec<f64> = (0..(N + 2) * (N + 2) * 6).map(|index| index as f64).collect();
    let result = smooth_on_device(&input, image.as_deref())?;

    for (cell, got) in result.chunks(4).enumerate() {
        let row = &input[((cell / N + 1) * (N + 2) + cell % N + 1) * 6 + 1..];
        if got != [row[0] + row[3], row[1], row[2], row[3]] {
            return Err(format!("wrong result in cell {cell}").into());
        }
    }
    println!("all {} elements are right", result.len());
    Ok(())
}
