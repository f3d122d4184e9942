# Timing each task, which shows on a few cores how well the work would share out among many.

from time import thread_time

cdef list task_log = None


def log_tasks(list log):
    """From now on each launch appends a list of its tasks' times in seconds, and runs them in turn. None ends that."""
    global task_log
    task_log = log


cdef void launch_and_log(int workers, i64 tasks, Body body, void* context) noexcept with gil:
    cdef i64 task
    times = []
    for task in range(tasks):
        start = thread_time()
        body(context, task, 0)
        times.append(thread_time() - start)
    if task_log is not None:
        task_log.append(times)
