// The totals of the nodes that the cluster view shows.

import { counted, percent, room, size, total, whole } from "./format.js";
import { figureRow } from "./widgets.js";

export function clusterTotals(nodes, gpus) {
  const read = gpus.filter((gpu) => gpu.used_bytes != null && gpu.total_bytes);
  const [usedBytes, totalBytes] = [total(read, (gpu) => gpu.used_bytes), total(read, (gpu) => gpu.total_bytes)];
  const rooms = gpus.map((gpu) => gpu.room_bytes).filter((bytes) => bytes != null);
  const most = rooms.length > 0 && `up to ${room(rooms.reduce((a, b) => Math.max(a, b)))} on one`;
  const [down, unhealthy] = [nodes.filter((node) => !node.up).length, gpus.filter((gpu) => gpu.unhealthy).length];
  const problems = [down && `${whole(down)} down`, unhealthy && counted(unhealthy, "unhealthy GPU")].filter(Boolean);
  return figureRow([
    ["Room", room(total(rooms, (bytes) => bytes)), most, "good"],
    ["Free GPUs", whole(read.length ? gpus.filter((gpu) => gpu.free).length : null), `of ${whole(gpus.length)}`],
    ["Memory used", percent(totalBytes && usedBytes / totalBytes), totalBytes && `of ${size(totalBytes)}`],
    [
      "Nodes up",
      whole(nodes.length - down),
      problems.join(", ") || `of ${whole(nodes.length)}`,
      problems.length && "critical",
    ],
  ]);
}
