// Numbers and times in words.

const written = (options) => {
  const format = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? "–" : format.format(value).replace("-", "−"));
};

export const count = written({});
export const compact = written({ notation: "compact", maximumSignificantDigits: 3 });
export const tenths = written({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
export const percent = written({ style: "percent", maximumSignificantDigits: 3 });
export const change = written({ style: "percent", maximumFractionDigits: 1, signDisplay: "exceptZero" });
export const signed = written({ minimumFractionDigits: 2, maximumFractionDigits: 2, signDisplay: "exceptZero" });
export const decimal = written({ minimumFractionDigits: 3, maximumFractionDigits: 3 });

export function duration(us) {
  const seconds = Math.max(0, Math.round(us / 1e6));
  if (seconds < 90) return `${seconds} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export const moment = (us) => new Date(us / 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
