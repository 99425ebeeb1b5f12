// Package simulation has only tests. They run the life cycle, the steering server, the engine, the pipeline and the
// standard service types against a fake broker, store, converter and sinks, through seeded schedules of faults on
// testing/synctest's clock.
package simulation
