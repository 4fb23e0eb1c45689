// The models that a job made or judged: each member of a family, or else the job's one result.
import { download } from "./api.js";

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

export const nameOf = (job) => job.name ?? schemeOf(job);
export const schemeOf = (job) => String(job.options.scheme ?? job.operation);

/** Over all values; those that were kept have no error. NaN if the job did not measure it. */
function rmseOf(tensors) {
  const squares = ({ scheme, stats, numel }) => (scheme === "keep" ? 0 : numel * (stats?.rmse ?? NaN) ** 2);
  return Math.sqrt(sum(tensors, squares) / sum(tensors, ({ numel }) => numel));
}

/** Each has the fields of an entry of `family`, its `job`, its `index`, its `tensors` and their
 * `rmse`. A job from the list has no tensors. */
export function membersOf(job) {
  const files = job.result?.files ?? [job.result ?? { bytes: job.size_bytes }];
  const alone = { ...job, name: nameOf(job), scheme: schemeOf(job), bytes: sum(files, ({ bytes }) => bytes) };
  return (job.family ?? [alone]).map((member, index) => {
    const tensors = (job.tensors ?? []).filter((tensor) => (tensor.member ?? 0) === index);
    return { ...member, job, index, tensors, rmse: rmseOf(tensors) };
  });
}

export const canSave = ({ job }) => Boolean(job.result?.url);

/** A member's folder comes as one tar. */
export function save({ job, files }) {
  return download(job.id, job.family && [...new Set(files.map((name) => name.replace(/\/.*/s, ".tar")))]);
}
