import { imageToTensor } from "./model/runtime/image.js";
import { load } from "./model/runtime/index.js";

// As ResNet-50 was evaluated: the middle 87.5% of the picture, at 224 pixels, with ImageNet's statistics.
const CROP = 0.875;
const INPUT = { width: 224, height: 224, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225] };

const $ = (selector) => document.querySelector(selector);
const [photo, video] = [$("img"), $("video")];
addEventListener("error", ({ error }) => ($("#status").textContent = error.message));
addEventListener("unhandledrejection", ({ reason }) => ($("#status").textContent = reason.message));

const labels = await (await fetch("labels.json")).json();
const model = await load("model/", { onProgress: ({ fraction }) => ($("progress").value = fraction) });

async function classify(source, width, height) {
  const start = performance.now();
  const side = CROP * Math.min(width, height);
  const region = { x: (width - side) / 2, y: (height - side) / 2, width: side, height: side };
  const pixels = await imageToTensor(model.device, source, { ...INPUT, region });
  const { probabilities } = await model.run({ pixels }).finally(() => pixels.dispose());
  $("#status").textContent = `${Math.round(performance.now() - start)} ms`;

  const { data } = probabilities;
  const best = [...data.keys()].sort((a, b) => data[b] - data[a]).slice(0, 5);
  $("ol").replaceChildren(...best.map((index) => row(labels[index], data[index])));
}

function row(label, probability) {
  const item = document.createElement("li");
  item.textContent = label;
  item.dataset.share = `${(100 * probability).toFixed(1)}%`;
  item.style.setProperty("--share", item.dataset.share);
  return item;
}

async function usePhoto(file) {
  if (!file) return;
  stopCamera();
  URL.revokeObjectURL(photo.src);
  photo.src = URL.createObjectURL(file);
  await photo.decode();
  document.body.dataset.source = "photo";
  await classify(photo, photo.naturalWidth, photo.naturalHeight);
}

async function useCamera() {
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
  stopCamera();
  video.srcObject = stream;
  await video.play();
  document.body.dataset.source = "camera";
  while (stream.active) {
    await classify(video, video.videoWidth, video.videoHeight);
    await new Promise(requestAnimationFrame);
  }
}

function stopCamera() {
  for (const track of video.srcObject?.getTracks() ?? []) track.stop();
}

$("#choose").onclick = () => $("input").click();
$("input").onchange = ({ target }) => usePhoto(target.files[0]);
$("#camera").onclick = useCamera;
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  usePhoto(event.dataTransfer.files[0]);
};
$("fieldset").disabled = false;
$("progress").hidden = true;
$("#status").textContent = "Ready";
