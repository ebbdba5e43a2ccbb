// Recording and playing. Both go through Web Audio, which needs no `media-src` of the host page.

const SAMPLE_RATE = 16000; // At 16 bits, 60 seconds are just under 2 MiB.
const MAX_SECONDS = 60;
const canRecord = Boolean(navigator.mediaDevices?.getUserMedia && window.MediaRecorder);

/** Each browser records a format of its own. As WAV, the server can measure it and every provider reads it. */
async function asWav(recorded) {
  const decoded = await new OfflineAudioContext(1, 1, SAMPLE_RATE).decodeAudioData(await recorded.arrayBuffer());
  const sound = decoded.getChannelData(0).subarray(0, MAX_SECONDS * SAMPLE_RATE);
  const samples = Int16Array.from(sound, (value) => Math.max(-1, Math.min(1, value)) * 0x7fff);
  const size = samples.byteLength;
  const format = [Uint32Array.of(16), Uint16Array.of(1, 1), Uint32Array.of(SAMPLE_RATE, SAMPLE_RATE * 2), Uint16Array.of(2, 16)];
  return new Blob(["RIFF", Uint32Array.of(36 + size), "WAVEfmt ", ...format, "data", Uint32Array.of(size), samples], { type: "audio/wav" });
}

/** Records until the signal, or for a minute. */
async function record(signal, onStart) {
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch(() => {
    throw new Error("The microphone can’t be used. Please allow it for this site.");
  });
  try {
    const recorder = new MediaRecorder(stream);
    const recorded = new Promise((resolve) => (recorder.ondataavailable = ({ data }) => resolve(data)));
    const stop = () => recorder.state === "recording" && recorder.stop();
    recorder.start();
    onStart();
    setTimeout(stop, signal.aborted ? 0 : MAX_SECONDS * 1000);
    signal.onabort = stop;
    return await asWav(await recorded);
  } catch {
    throw new Error("Nothing was recorded.");
  } finally {
    for (const track of stream.getTracks()) track.stop();
  }
}

/** Reads a turn's answer aloud, part by part, until its end or the signal. */
async function speak(turnId, signal) {
  const context = new AudioContext();
  const stopped = new Promise((resolve) => (signal.onabort = resolve));
  let playing;
  try {
    for (let part = 0, parts = 1; part < parts && !signal.aborted; part += 1) {
      const response = await call(`turns/${turnId}/speech`, { part }, { signal });
      parts = Number(response.headers.get("Speech-Parts"));
      const source = new AudioBufferSourceNode(context, { buffer: await context.decodeAudioData(await response.arrayBuffer()) });
      await playing;
      if (signal.aborted) return;
      source.connect(context.destination);
      playing = Promise.race([stopped, new Promise((resolve) => (source.onended = resolve))]);
      source.start();
    }
    await playing;
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    context.close();
  }
}
