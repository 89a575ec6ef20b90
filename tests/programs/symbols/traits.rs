use std::hint::black_box;

trait Weigh {
    fn weight(&self) -> u32;
}

struct Stone(u32);

impl Weigh for Stone {
    #[inline(never)]
    fn weight(&self) -> u32 {           // enters <traits::Stone as traits::Weigh>::weight 7
        self.0.wrapping_mul(3)          // runs 7
    }
}

#[inline(never)]
fn complain(sum: u32) {                 // enters traits::complain 0
    std::process::exit(sum as i32);     // runs 0
}

fn main() {
    let sum: u32 = (0..black_box(7)).map(|n| black_box(Stone(n)).weight()).sum();
    if black_box(sum) != 63 {
        complain(sum);
    }
}
