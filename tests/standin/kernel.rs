//! Runs a kernel that was compiled for the host: block by block, a fiber for each thread.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use corosensei::stack::{DefaultStack, StackPointer};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use libloading::Library;
use parking_lot::Mutex;

use crate::memory::Block;
use crate::violation;

const WARP: usize = 32;

/// Room for any kernel's argument. A callee that takes a smaller struct finds it at the start.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub struct Argument<const BYTES: usize = 1024>(pub [u8; BYTES]);

/// Each thread gets a copy of the argument, so this passes only its first `BYTES`.
///
/// # Safety
/// `entry` is a kernel whose argument is no larger, and its machine is set up.
unsafe fn enter<const BYTES: usize>(entry: extern "C" fn(), argument: *const Argument) {
    // SAFETY: as the caller promises. A struct of up to 16 bytes is expected in registers, and a
    // larger one on the stack.
    unsafe {
        let entry: extern "C" fn(u64, u64, Argument<BYTES>) = std::mem::transmute(entry);
        let [first, second] = *argument.cast::<[u64; 2]>();
        entry(first, second, *argument.cast());
    }
}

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
    block: [i32; 3],
    fiber: *const Fiber,
    memory: *const Memory,
    pause: extern "C" fn(&Fiber, Pause, u32, u32) -> u32,
    resolve: extern "C" fn(&Memory, u64, usize, &mut [u64; 2]),
    shared_start: *mut u8,
    shared_end: *mut u8,
    /// By page, the start and the end of the block that `resolve` last found there.
    known: [[u64; 2]; 256],
}

extern "C" fn pause(fiber: &Fiber, pause: Pause, value: u32, source_lane: u32) -> u32 {
    fiber.suspend(Request { pause, value, source_lane: source_lane as usize })
}

/// The device and pinned memory of a launch's context, by address.
struct Memory {
    kernel: String,
    blocks: Vec<Arc<Block>>,
}

extern "C" fn resolve(memory: &Memory, address: u64, bytes: usize, known: &mut [u64; 2]) {
    let kernel = &memory.kernel;
    if address & (bytes as u64 - 1) != 0 {
        violation(format!(
            "{kernel} accesses {bytes} bytes at the misaligned address {address:#x}"
        ));
    }
    let before = memory.blocks.partition_point(|block| block.address() <= address);
    let nearest = memory.blocks[..before].last();
    let block = nearest.filter(|block| block.find(address, bytes).is_some()).unwrap_or_else(|| {
        violation(format!("{kernel} accesses {address:#x}, outside the allocations of its context"))
    });
    *known = [block.address(), block.address() + block.bytes as u64];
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

fn put_in_order(indices: &mut [usize], random: &mut fastrand::Rng) {
    match *ORDER {
        Order::Forward => {}
        Order::Reverse => indices.reverse(),
        Order::Random(_) => random.shuffle(indices),
    }
}

#[derive(Clone)]
pub struct Kernel {
    name: String,
    entry: extern "C" fn(),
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
        grid: [usize; 3],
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
            (*machine).known = [[0; 2]; _];
            (*machine).shared_end.offset_from_unsigned((*machine).shared_start)
        };
        let enter = match self.argument_bytes {
            ..=128 => enter::<128>,
            129..=256 => enter::<256>,
            257..=512 => enter::<512>,
            _ => enter::<1024>,
        };
        let mut launch =
            Launch { entry: self.entry, enter, machine, argument, stacks: &mut stacks };
        let positions =
            (0..block[1]).flat_map(|y| (0..block[0]).map(move |x| [x as i32, y as i32]));
        let mut threads: Vec<_> = positions.map(Thread::new).collect();
        let mut indices: Vec<_> = (0..grid.iter().product()).collect();
        put_in_order(&mut indices, &mut random);
        for index in indices {
            // SAFETY: as above.
            unsafe {
                let row = index / grid[0];
                (*machine).block =
                    [index % grid[0], row % grid[1], row / grid[1]].map(|at| at as i32);
                if shared_bytes > 0 {
                    random.fill(std::slice::from_raw_parts_mut(
                        (*machine).shared_start,
                        shared_bytes,
                    ));
                }
            }
            self.run_block(&mut launch, &mut threads, &mut random);
        }
    }

    /// Threads that a barrier lets go run before all others, so a warp gets as far ahead as it can.
    fn run_block(&self, launch: &mut Launch, threads: &mut [Thread], random: &mut fastrand::Rng) {
        let mut members: Vec<_> = (0..threads.len()).collect();
        put_in_order(&mut members, random);
        let mut ready = VecDeque::from(members.clone());
        // For each warp, its threads that are neither done nor waiting.
        let mut running: Vec<_> = threads.chunks(WARP).map(<[_]>::len).collect();
        while let Some(index) = ready.pop_front() {
            if threads[index].resume(launch) == Some(Pause::Atomic) {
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
            members.clear();
            for member in group.clone() {
                let Some(request) = threads[member].waiting else { continue };
                let source = threads[group.start + request.source_lane].waiting;
                // A lane that has exited gives junk.
                threads[member].answer = source.map_or_else(|| random.u32(..), |it| it.value);
                members.push(member);
            }
            put_in_order(&mut members, random);
            for &member in members.iter().rev() {
                threads[member].waiting = None;
                running[member / WARP] += 1;
                ready.push_front(member);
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

/// Stacks that all began at the same place in a page would fight over a few lines of the cache.
struct Stack {
    memory: DefaultStack,
    skew: usize,
}

// SAFETY: an idle stack is only memory.
unsafe impl Send for Stack {}

// SAFETY: it is a part of a stack with a guard page, and the skew keeps its alignment.
unsafe impl corosensei::stack::Stack for Stack {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.memory.base().get() - self.skew).unwrap()
    }

    fn limit(&self) -> StackPointer {
        self.memory.limit()
    }
}

/// What the threads of a launch share.
struct Launch<'a> {
    entry: extern "C" fn(),
    enter: unsafe fn(extern "C" fn(), *const Argument),
    machine: *mut Machine,
    argument: *const Argument,
    /// The idle ones. Threads that never pause all run on the last, which stays in the cache.
    stacks: &'a mut Vec<Stack>,
}

impl Launch<'_> {
    fn new_fiber(&mut self) -> Coroutine<u32, Request, (), Stack> {
        let Self { entry, enter, machine, argument, .. } = *self;
        let stack = self.stacks.pop().unwrap_or_else(|| Stack {
            memory: DefaultStack::new(128 << 10).unwrap(),
            skew: 64 * fastrand::usize(..64),
        });
        // SAFETY: the launch holds the machine's lock and the argument until its threads are done.
        Coroutine::with_stack(stack, move |fiber, _| unsafe {
            (*machine).fiber = fiber;
            enter(entry, argument);
        })
    }
}

struct Thread {
    /// From its start to its end, in each block.
    coroutine: Option<Coroutine<u32, Request, (), Stack>>,
    position: [i32; 2],
    fiber: *const Fiber,
    waiting: Option<Request>,
    answer: u32,
}

impl Thread {
    fn new(position: [i32; 2]) -> Self {
        Self { coroutine: None, position, fiber: std::ptr::null(), waiting: None, answer: 0 }
    }

    /// Runs up to the next pause, or to the end.
    fn resume(&mut self, launch: &mut Launch) -> Option<Pause> {
        let machine = launch.machine;
        let coroutine = self.coroutine.get_or_insert_with(|| launch.new_fiber());
        // SAFETY: the launch holds the machine's lock.
        unsafe {
            ((*machine).thread, (*machine).fiber) = (self.position, self.fiber);
            if let CoroutineResult::Yield(request) = coroutine.resume(self.answer) {
                (self.waiting, self.fiber) = (Some(request), (*machine).fiber);
                return Some(request.pause);
            }
        }
        launch.stacks.extend(self.coroutine.take().map(Coroutine::into_stack));
        None
    }
}
