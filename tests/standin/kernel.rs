//! Runs a kernel that was compiled for the host: block by block, a fiber for each thread.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use libloading::Library;
use parking_lot::Mutex;

use crate::memory::Block;
use crate::violation;

const WARP: usize = 32;

/// Room for any kernel's argument. A callee that takes a smaller struct finds it at the start.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub struct Argument(pub [u8; 1024]);

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(dead_code, reason = "the kernels construct them")]
enum Pause {
    BlockBarrier,
    WarpBarrier,
    Shuffle,
    Atomic,
}

#[derive(Clone, Copy)]
struct Request {
    pause: Pause,
    value: u32,
    source_lane: usize,
}

type Fiber = Yielder<u32, Request>;

/// What the running thread sees. `prelude.h` mirrors it.
#[repr(C)]
struct Machine {
    thread: [i32; 2],
    block: [i32; 2],
    fiber: *const Fiber,
    memory: *const Memory,
    pause: extern "C" fn(&Fiber, Pause, u32, u32) -> u32,
    resolve: extern "C" fn(&Memory, u64, usize) -> *mut u8,
    shared_start: *mut u8,
    shared_end: *mut u8,
}

extern "C" fn pause(fiber: &Fiber, pause: Pause, value: u32, source_lane: u32) -> u32 {
    fiber.suspend(Request { pause, value, source_lane: source_lane as usize })
}

/// The device and pinned memory of a launch's context, by address.
struct Memory {
    kernel: String,
    blocks: Vec<Arc<Block>>,
}

extern "C" fn resolve(memory: &Memory, address: u64, bytes: usize) -> *mut u8 {
    let kernel = &memory.kernel;
    if address & (bytes as u64 - 1) != 0 {
        violation(format!(
            "{kernel} accesses {bytes} bytes at the misaligned address {address:#x}"
        ));
    }
    let before = memory.blocks.partition_point(|block| block.address() <= address);
    let found = before.checked_sub(1).and_then(|index| memory.blocks[index].find(address, bytes));
    found.unwrap_or_else(|| {
        violation(format!("{kernel} accesses {address:#x}, outside the allocations of its context"))
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Forward,
    Reverse,
    Random(u64),
}

static ORDER: LazyLock<Order> = LazyLock::new(|| match std::env::var("STANDIN_ORDER").as_deref() {
    Ok("forward") => Order::Forward,
    Ok("reverse") => Order::Reverse,
    Ok(seed) => Order::Random(
        seed.parse()
            .unwrap_or_else(|_| violation("STANDIN_ORDER is not forward, reverse or a seed")),
    ),
    Err(_) => Order::Random(1),
});

fn in_order(count: usize, random: &mut fastrand::Rng) -> Vec<usize> {
    let mut indices: Vec<_> = (0..count).collect();
    match *ORDER {
        Order::Forward => {}
        Order::Reverse => indices.reverse(),
        Order::Random(_) => random.shuffle(&mut indices),
    }
    indices
}

#[derive(Clone)]
pub struct Kernel {
    name: String,
    /// A struct of up to 16 bytes is expected in registers, and a larger one on the stack.
    entry: extern "C" fn(u64, u64, Argument),
    machine: extern "C" fn() -> *mut Machine,
    pub argument_bytes: usize,
    pub max_threads: usize,
}

impl Kernel {
    /// The host's build of an entry point that `ptx` declares.
    pub fn find(ptx: &str, name: &str) -> Option<Self> {
        static LIBRARIES: LazyLock<Vec<Library>> = LazyLock::new(|| {
            let folders = std::env::var_os("STANDIN_KERNELS").unwrap_or_default();
            let files = std::env::split_paths(&folders)
                .flat_map(|folder| folder.read_dir())
                .flatten()
                .flatten();
            let files = files
                .map(|file| file.path())
                .filter(|path| path.extension() == Some("kernels".as_ref()));
            // SAFETY: the libraries have no initialisers.
            files.map(|path| unsafe { Library::new(path) }.unwrap()).collect()
        });
        let (_, declaration) = ptx.split_once(&format!(".entry {name}("))?;
        let number_after = |label| {
            let digits =
                declaration.split_once(label)?.1.split(|c: char| !c.is_ascii_digit()).next()?;
            digits.parse().ok()
        };
        let (argument_bytes, max_threads) =
            (number_after("_param_0[")?, number_after(".maxntid ")?);
        // SAFETY: `prelude.h` gives both functions these types.
        let symbols = LIBRARIES.iter().find_map(|library| unsafe {
            Some((*library.get(name).ok()?, *library.get("standin_machine").ok()?))
        });
        let (entry, machine) =
            symbols.unwrap_or_else(|| violation(format!("STANDIN_KERNELS has no build of {name}")));
        Some(Self { name: name.into(), entry, machine, argument_bytes, max_threads })
    }

    pub fn run(
        &self,
        grid: [usize; 2],
        block: [usize; 2],
        argument: &Argument,
        blocks: Vec<Arc<Block>>,
    ) {
        // The lock also guards each module's `Machine` and shared memory.
        static STACKS: Mutex<Vec<Stack>> = Mutex::new(Vec::new());
        let mut stacks = STACKS.lock();
        let mut random =
            fastrand::Rng::with_seed(if let Order::Random(seed) = *ORDER { seed } else { 0 });
        let (machine, memory) = ((self.machine)(), Memory { kernel: self.name.clone(), blocks });
        // SAFETY: the lock is held, and the linker put the two addresses around shared memory.
        let shared_bytes = unsafe {
            ((*machine).memory, (*machine).pause, (*machine).resolve) = (&memory, pause, resolve);
            (*machine).shared_end.offset_from_unsigned((*machine).shared_start)
        };
        for index in in_order(grid[0] * grid[1], &mut random) {
            // SAFETY: as above.
            unsafe {
                (*machine).block = [index % grid[0], index / grid[0]].map(|at| at as i32);
                if shared_bytes > 0 {
                    random.fill(std::slice::from_raw_parts_mut(
                        (*machine).shared_start,
                        shared_bytes,
                    ));
                }
            }
            let threads = (0..block[0] * block[1]).map(|index| {
                let stack = stacks
                    .pop()
                    .map_or_else(|| DefaultStack::new(128 << 10).unwrap(), |stack| stack.0);
                Thread::new(self, machine, argument, [index % block[0], index / block[0]], stack)
            });
            let mut threads: Vec<_> = threads.collect();
            self.run_block(&mut threads, &mut random);
            stacks.extend(threads.into_iter().map(|thread| Stack(thread.coroutine.into_stack())));
        }
    }

    /// Threads that a barrier lets go run before all others, so a warp gets as far ahead as it can.
    fn run_block(&self, threads: &mut [Thread], random: &mut fastrand::Rng) {
        let mut ready: VecDeque<_> = in_order(threads.len(), random).into();
        // For each warp, its threads that are neither done nor waiting.
        let mut running: Vec<_> = threads.chunks(WARP).map(<[_]>::len).collect();
        while let Some(index) = ready.pop_front() {
            if threads[index].resume() == Some(Pause::Atomic) {
                threads[index].waiting = None;
                ready.push_back(index);
                continue;
            }
            running[index / WARP] -= 1;
            if running[index / WARP] > 0 {
                continue;
            }
            let warp = index / WARP * WARP..threads.len().min(index / WARP * WARP + WARP);
            let group = match self.common_pause(&threads[warp.clone()]) {
                Some(Pause::WarpBarrier | Pause::Shuffle) => warp,
                _ if ready.is_empty() => 0..threads.len(),
                _ => continue,
            };
            let values: Vec<_> = threads[group.clone()]
                .iter()
                .map(|thread| thread.waiting.map(|request| request.value))
                .collect();
            for member in
                in_order(group.len(), random).into_iter().rev().map(|member| group.start + member)
            {
                if let Some(request) = threads[member].waiting.take() {
                    // A lane that has exited gives junk.
                    threads[member].answer =
                        values[request.source_lane].unwrap_or_else(|| random.u32(..));
                    running[member / WARP] += 1;
                    ready.push_front(member);
                }
            }
        }
    }

    /// What the live threads of a warp, which all wait, wait for.
    fn common_pause(&self, warp: &[Thread]) -> Option<Pause> {
        let mut pauses = warp.iter().filter_map(|thread| Some(thread.waiting?.pause));
        let first = pauses.next()?;
        if let Some(other) = pauses.find(|&pause| pause != first) {
            violation(format!(
                "deadlock in {}: lanes of one warp wait at a {first:?} and at a {other:?}",
                self.name
            ));
        }
        Some(first)
    }
}

struct Stack(DefaultStack);

// SAFETY: an idle stack is only memory.
unsafe impl Send for Stack {}

struct Thread {
    coroutine: Coroutine<u32, Request, (), DefaultStack>,
    machine: *mut Machine,
    position: [i32; 2],
    fiber: *const Fiber,
    waiting: Option<Request>,
    answer: u32,
}

impl Thread {
    fn new(
        kernel: &Kernel,
        machine: *mut Machine,
        argument: *const Argument,
        position: [usize; 2],
        stack: DefaultStack,
    ) -> Self {
        let entry = kernel.entry;
        // SAFETY: the launch holds the machine's lock and the argument until its threads are done.
        let coroutine = Coroutine::with_stack(stack, move |fiber, _| unsafe {
            (*machine).fiber = fiber;
            let [first, second] = *argument.cast::<[u64; 2]>();
            entry(first, second, *argument);
        });
        let position = position.map(|at| at as i32);
        Self { coroutine, machine, position, fiber: std::ptr::null(), waiting: None, answer: 0 }
    }

    /// Runs up to the next pause, or to the end.
    fn resume(&mut self) -> Option<Pause> {
        // SAFETY: the launch holds the machine's lock.
        unsafe {
            ((*self.machine).thread, (*self.machine).fiber) = (self.position, self.fiber);
            if let CoroutineResult::Yield(request) = self.coroutine.resume(self.answer) {
                (self.waiting, self.fiber) = (Some(request), (*self.machine).fiber);
            }
        }
        Some(self.waiting?.pause)
    }
}
