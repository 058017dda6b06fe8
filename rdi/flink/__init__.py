"""The Flink processor: the stages of rdi.store and rdi.transform as operators of a real Flink job."""
