MOVED: dict[str, str] = {
    "jobs.local.ending:finish": "jobs._released.local:finish",
    "jobs.local.launching:launched": "jobs.local.supervisor:running_ranks",
    "jobs.local.lifetime:run_to_its_end": "jobs.local._lifecycle:run_and_finish",
    "jobs.local.mpirun:Mpirun.place_on_node": "local_rank_variables",
    "jobs.local.nodes:Nodes.lay_out": "create_folders",
    "jobs.local.nodes:Nodes.link": "create_links",
    "jobs.local.processes:carrying": "jobs.local._ranks.processes:processes_with_token",
    "jobs.local.ranks:Ranks.start": "jobs._released.local:start_ranks",
    "jobs.local.variables:hiding_our_packages": (
        "jobs.local._nodes.variables:with_host_packages_hidden"
    ),
    "jobs.local.warden:start": "jobs._released.local:start_order",
}
