//! The pod network in `plan` and `explain`.

use super::*;
use crate::command_line::{Run, command};

const ALLOCATING: &[&str] = &["--allocate-node-cidrs", "--disable-ipv6-node-cidr-allocation"];

async fn run(world: &World, words: &[&str]) -> Result<Run> {
    Run::of(command(world, words).args(ROUTING).args(ALLOCATING)).await
}

#[tokio::test]
async fn they_show_each_block_and_range_that_the_controller_then_writes() -> Result<()> {
    let world = World::new().await?;
    world.linode.add(in_vpc(9, &["10.7.131.0/24"]));
    join(&world, in_vpc(1, &[FOREIGN, POD_2]), POD_1).await?;
    join(&world, in_vpc(2, &[]), POD_2).await?;
    join(&world, in_vpc(3, &[]), "10.7.131.0/24").await?;
    world.linode.add(in_vpc(4, &[]));
    world.register(joining(4)).await?;

    let lines = [
        "node-4 create set to 10.7.132.0/24\n",
        "node-1 create Linode 1, VPC interface 200: range 10.7.129.0/24 on, range 10.7.130.0/24 off\n",
        "node-2 create Linode 2: range 10.7.130.0/24 on, once it is off Linode 1\n",
        "node-3: Pod CIDR 10.7.131.0/24 has no VPC route: 10.7.131.0/24 is in use by Linode 9.",
        "node-4 create Linode 4, VPC interface 800: range 10.7.132.0/24 on\n",
        "Routes: create 3, refuse 1;",
    ];
    run(&world, &["plan"]).await?.shows(1, &lines);
    let lines = ["Pod CIDRs: set to 10.7.132.0/24\n", "Route: Linode 4, VPC interface 800: range 10.7.132.0/24 on\n"];
    run(&world, &["explain", "node-4"]).await?.shows(0, &lines);
    assert!(world.linode.writes().is_empty());
    assert_eq!(world.node_writes()?, 0);

    world.delete("node-3").await?;
    let _controller = world.start(&[ROUTING, ALLOCATING].concat())?;
    for name in ["node-1", "node-2", "node-4"] {
        is_routed(&world, name).await?;
    }
    gets_ranges(&world, 4, &["10.7.132.0/24"]).await?;
    run(&world, &["plan"]).await?.shows(0, &["Pod CIDRs: no changes; 3 Node(s)", "Routes: no changes; 3 Node(s)"]);
    let lines = ["Pod CIDRs: 10.7.129.0/24\n", "Route: the VPC interface has the range\n"];
    run(&world, &["explain", "node-1"]).await?.shows(0, &lines);
    Ok(())
}
