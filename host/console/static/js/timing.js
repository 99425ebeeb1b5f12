// Waiting and repeating, both of which end with a signal.

/** Resolves early when the signal aborts. @param {number} ms @param {AbortSignal} signal */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener('abort', wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : Math.max(ms, 0));
    signal.addEventListener('abort', wake);
  });
}

/**
 * Runs a step at once, and again after each rest. A hidden tab asks the gateway nothing.
 * @param {number} ms @param {AbortSignal} signal
 * @param {() => Promise<void>} step
 * @param {(problem: string) => void} report Gets the step's error, or '' when it had none.
 */
export async function repeat(ms, signal, step, report) {
  for (; !signal.aborted; await sleep(ms, signal)) {
    if (document.hidden) continue;
    const problem = await step().then(() => '', (error) => error.message);
    if (!signal.aborted) report(problem);
  }
}

/** Gives a function that has `run` called once within ms, however often it is asked. @param {number} ms @param {() => void} run */
export function coalesce(ms, run) {
  let timer = 0;
  return () => {
    timer ||= setTimeout(() => {
      timer = 0;
      run();
    }, ms);
  };
}
