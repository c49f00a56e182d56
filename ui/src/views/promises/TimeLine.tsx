// The steps of a critical path as bars, with lines for the promised time and for now.
import { instancePath } from "../../addresses";
import type { PathStep, Promised } from "../../api/types";
import { FirstOf } from "../../components/layout";
import { LOOKS, paletteOf, StatusBadge } from "../../components/status";
import { InstanceLink } from "../../components/tasks";
import { Muted, Name } from "../../components/text";
import { clockOf, duration } from "../../words";

const MINUTE = 60_000;
const TICK_MINUTES = [1, 5, 15, 30, 60, 120, 360, 720, 1440, 2880, 10080];
const MOST_TICKS = 10;

/** Places moments between 0% and 100%, and finds round times of the promise's zone for the axis. */
function scaleOf({ critical_path, ready_by, ready_at }: Promised, now: string) {
  const times = [
    ready_by,
    !ready_at && now,
    ...critical_path.flatMap((step) => [step.start ?? step.scheduled, step.end]),
  ].flatMap((time) => (time ? [Date.parse(time)] : []));
  const padding = Math.max(MINUTE, (Math.max(...times) - Math.min(...times)) * 0.11);
  const [first, last] = [Math.min(...times) - padding, Math.max(...times) + padding];
  const offset = Date.parse(`${ready_by.slice(0, -6)}Z`) - Date.parse(ready_by);
  const step =
    MINUTE * (TICK_MINUTES.find((each) => each * MINUTE * MOST_TICKS > last - first) ?? 43200);
  const ticks = [];
  for (
    let local = Math.ceil((first + offset) / step) * step;
    // A label at the very end would be cut.
    local < last + offset - padding / 4;
    local += step
  ) {
    const text = new Date(local).toISOString();
    ticks.push({
      at: local - offset,
      words: clockOf(text) === "00:00" ? text.slice(5, 10) : clockOf(text),
    });
  }
  return { ticks, share: (at: number) => (100 * (at - first)) / (last - first) };
}

export function TimeLine({ promised, now }: { promised: Promised; now: string }) {
  const { ticks, share } = scaleOf(promised, now);
  const from = (at: number) => ({ left: `${share(at)}%` });
  const span = (start: number, end: number) => ({
    ...from(start),
    width: `${share(end) - share(start)}%`,
  });
  const deadline = Date.parse(promised.ready_by);
  const lines = (
    <>
      {ticks.map(({ at }) => (
        <i key={at} className="dw-tick" style={from(at)} />
      ))}
      <i
        className="dw-warning-zone"
        style={span(deadline - promised.warn_before_seconds * 1000, deadline)}
      />
      <i className="dw-deadline" style={from(deadline)} />
      {!promised.ready_at && <i className="dw-now" style={from(Date.parse(now))} />}
    </>
  );
  const table = (steps: PathStep[]) => (
    <table className="dw-time-line" aria-label="Critical path">
      <thead>
        <tr>
          <th scope="col">Step</th>
          <th scope="col">When</th>
          <td className="dw-axis">
            <b data-line="deadline" style={from(deadline)}>
              promised {clockOf(promised.ready_by)}
            </b>
            {!promised.ready_at && (
              <b data-line="now" style={from(Date.parse(now))}>
                now
              </b>
            )}
            {ticks.map(({ at, words }) => (
              <span key={at} style={from(at)}>
                {words}
              </span>
            ))}
          </td>
        </tr>
      </thead>
      <tbody>
        {steps.map((step) => (
          <tr key={`${step.node} ${step.scheduled}`}>
            <th scope="row">
              <StepName step={step} /> {step.status && <StatusBadge status={step.status} />}
            </th>
            <td className="dw-time">
              <StepTimes step={step} />
            </td>
            <td className="dw-track">
              {lines}
              {!step.start && step.scheduled && (
                <i className="dw-due" style={from(Date.parse(step.scheduled))} />
              )}
              {step.start && step.end && (
                <i
                  className="dw-bar"
                  data-forecast={step.is_forecast}
                  style={{
                    ...paletteOf(LOOKS[step.status ?? "waiting"].colour),
                    ...span(Date.parse(step.start), Date.parse(step.end)),
                  }}
                />
              )}
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
  return (
    <div>
      <FirstOf label="Critical path" items={promised.critical_path} first={100}>
        {table}
      </FirstOf>
      <Muted>
        A solid bar has run, a striped one is expected, and a ring is a step without a forecast. An
        end in the shaded span is at risk.
      </Muted>
    </div>
  );
}

function StepName({ step: { node, dag_id, task_id, run_id } }: { step: PathStep }) {
  if (!dag_id || !task_id || !run_id) return <Name>{node}</Name>;
  const ids = { dag_id, task_id, run_id };
  return <InstanceLink name={node} instance={{ ...ids, state: "none", path: instancePath(ids) }} />;
}

function StepTimes({ step: { start, end, scheduled, is_forecast } }: { step: PathStep }) {
  if (!start || !end)
    return (
      <>
        {scheduled && `due ${clockOf(scheduled)}`}
        <div>
          <Muted>no forecast</Muted>
        </div>
      </>
    );
  return (
    <>
      {clockOf(start)} to {clockOf(end)}
      <div>
        <Muted>
          {is_forecast && "expected, "}
          {duration((Date.parse(end) - Date.parse(start)) / 1000)}
        </Muted>
      </div>
    </>
  );
}
