use crate::support::Project;

const COMPLAINTS: &str = "dmesg --level=warn,err,crit,alert,emerg; grep -vx 0 /proc/sys/kernel/tainted";

#[test]
fn debians_kernels_boot_without_complaint_in_the_least_memory_that_is_accepted() {
    let project = Project::new();
    for kernel in ["linux-image-cloud-amd64", "linux-image-amd64", "linux-image-6.12-cloud-amd64"] {
        let refusal =
            project.sh(&["--kernel", kernel, "--memory", "32M"], "true").exited(125).says("too little");
        let least = refusal.stderr.split_whitespace().last().unwrap();
        let script = format!("/sbin/modprobe vxlan; grep -o '^udp_tunnel' /proc/modules; {COMPLAINTS}; true");
        let output = project.sh(&["--kernel", kernel, "--memory", least], &script).success();
        assert_eq!(output.text(), "udp_tunnel\n", "{kernel}");
    }
}

#[test]
fn memory_beyond_three_gigabytes_continues_at_four() {
    let script = format!("grep 'System RAM' /proc/iomem; {COMPLAINTS}; true");
    let output = Project::new().sh(&["--memory", "8G", "--append", "pti=on"], &script).success();
    let ranges: Vec<_> = output.text().lines().map(|line| line.replace(" : System RAM", "")).collect();
    assert_eq!(ranges, ["00001000-0009fbff", "00100000-bfffffff", "100000000-23fffffff"]);
}

/// Without MSI and the TSC deadline, Linux uses the I/O APIC's level inputs and the APIC's counter.
#[test]
fn the_older_interrupt_paths_keep_time() {
    let script = format!(
        "grep -c 'IO-APIC.*fasteoi.*virtio' /proc/interrupts
         alarm=/sys/class/rtc/rtc0/wakealarm; echo +5 >$alarm
         sleep 3; grep -c . $alarm; sleep 3; grep -c . $alarm; {COMPLAINTS}; true"
    );
    let output = Project::new().sh(&["--append", "pci=nomsi lapic=notscdeadline"], &script).success();
    assert_eq!(output.text(), "1\n1\n0\n");
}

#[test]
fn a_command_line_that_linux_would_cut_is_refused() {
    Project::new().sh(&["--append", &"x".repeat(2048)], "true").exited(125).says("shorten --append");
}
