# cluster.sh appends the ports that it picks.
jobmanager.rpc.address: 127.0.0.1
jobmanager.bind-host: 127.0.0.1
rest.address: 127.0.0.1
rest.bind-address: 127.0.0.1
taskmanager.host: 127.0.0.1
taskmanager.bind-host: 127.0.0.1
taskmanager.numberOfTaskSlots: 1

# Beam honours --environment_cache_millis only if its classes come from Flink's own class path.
classloader.resolve-order: parent-first

# Flink's start scripts would derive all of these from one total; without them each is required.
taskmanager.cpu.cores: 1
taskmanager.memory.framework.heap.size: 128m
taskmanager.memory.framework.off-heap.size: 128m
taskmanager.memory.task.heap.size: 896m
taskmanager.memory.task.off-heap.size: 256m
taskmanager.memory.managed.size: 512m
taskmanager.memory.network.min: 256m
taskmanager.memory.network.max: 256m
taskmanager.memory.jvm-metaspace.size: 256m
taskmanager.memory.jvm-overhead.min: 192m
taskmanager.memory.jvm-overhead.max: 192m

# Every output of every running stage reserves this many buffers, and the stages of a pipeline
# share one slot. At the default of 512, sixteen outputs would take all the network memory.
taskmanager.network.sort-shuffle.min-buffers: 16

# A killed TaskManager refuses connections, so it is noticed after two intervals. The timeout is
# longer so that a busy machine is not taken for a dead one.
heartbeat.interval: 1 s
heartbeat.timeout: 30 s
pekko.ask.timeout: 60 s
slot.request.timeout: 30 s
resourcemanager.standalone.start-up-time: 10 s

# Few attempts, because an exception in the pipeline's own code is retried too. The delay outlasts
# the detection above, so that tasks are not sent back to a TaskManager that is already dead.
restart-strategy.type: fixed-delay
restart-strategy.fixed-delay.attempts: 3
restart-strategy.fixed-delay.delay: 4 s

# Tests read a job's tasks from the REST API as it runs.
web.refresh-interval: 500
