// Shows the plan of a rerun, a repair or a backfill, and asks.
import { Text } from "@chakra-ui/react";
import { memo, useMemo, useRef, useState } from "react";
import { taskQuery } from "../addresses";
import type { PlanAnswer } from "../api/types";
import { Check, DayField, SearchField, TextField } from "../components/fields";
import { Empty, FirstOf, Fold, Listing, Loaded, Note, Row } from "../components/layout";
import { StatusBadge } from "../components/status";
import { Muted, Name, Prose, Time } from "../components/text";
import { businessDate, capitalized, counted, dayOf, scheduledDay } from "../words";
import { type PlanAction, useApply, usePreview } from "./action";
import { Confirm, DialogParts, NotApplied, Objections, ReasonField } from "./DialogParts";
import { OPTIONS } from "./options";

const MEANINGS = {
  rerun: "Runs it again, and then everything that has read it.",
  repair: "Runs again only what is failed, blocked, stale or missing, in order.",
  backfill: "Runs it for these business dates, and creates the runs that are absent.",
  redo: "Runs again what older code made, and all that has read it. It repairs problems too.",
};

type Props = { action: PlanAction; onApplied: (id: string) => void };

export function PlanForm({ action, onApplied }: Props) {
  const { command, subject, task } = action;
  const [choices, setChoices] = useState({
    first: action.first,
    last: action.last,
    upstream: false,
    downstream: action.downstream ?? false,
    // It could double rows, so a person must tick it.
    again: false,
    outdated: action.outdated,
    exclude: [] as string[],
  });
  const [trusted, setTrusted] = useState("");
  const [reason, setReason] = useState("");
  const { first, last } = choices;
  const verb = action.outdated ? "redo" : command;
  const hasDates = (verb === "backfill" || verb === "redo") && first && last;
  const isReversed = hasDates && dayOf(first) > dayOf(last);
  const trust = trusted.split(/[\s,，]+/).filter(Boolean);
  const request = { command, ...(task && taskQuery(task)), ...choices, trust };
  const { asked, again } = usePreview("plan", isReversed ? null : request);
  const plan = asked.data;
  const { apply, isSending, error } = useApply("plan", ({ id }) => onApplied(id), again);
  const choose = (change: Partial<typeof choices>) => setChoices((old) => ({ ...old, ...change }));
  const box = (option: "upstream" | "downstream" | "again") => (
    <Check isOn={choices[option]} onChange={(isOn) => choose({ [option]: isOn })}>
      {OPTIONS[option]}
    </Check>
  );
  // The options for rare cases appear once the preview names them, and then stay.
  const objections = useRef("");
  objections.current += [plan?.refusals, plan?.warnings].join();
  const isNamed = (option: string) => objections.current.includes(`--${option}`);
  const confirm = plan && plan.instances.length > 0 && !plan.refusals.length && (
    <Confirm
      isSending={isSending}
      disabled={choices.again && !reason.trim()}
      onClick={() => apply({ ...request, reason, id: plan.id, digest: plan.digest })}
    >
      Run {counted(plan.instances.length, "instance")}
    </Confirm>
  );
  return (
    <DialogParts title={`${capitalized(verb)} ${subject}`} dismiss="Cancel" confirm={confirm}>
      <Text color="fg.muted">{MEANINGS[verb]}</Text>
      <Row>
        {hasDates && (
          <>
            <DayField
              label="First business date"
              value={businessDate(first)}
              onChange={(day) => choose({ first: scheduledDay(day) })}
            />
            <DayField
              label="Last business date"
              value={businessDate(last)}
              onChange={(day) => choose({ last: scheduledDay(day) })}
            />
          </>
        )}
        {verb === "backfill" && box("upstream")}
        {task && (verb === "backfill" || verb === "repair") && box("downstream")}
        {(action.again || isNamed("again")) && box("again")}
        {isNamed("trust") && (
          <TextField label={OPTIONS.trust} value={trusted} onChange={setTrusted} />
        )}
      </Row>
      <NodeChoice
        plan={plan}
        own={subject}
        excluded={choices.exclude}
        onChange={(exclude) => choose({ exclude })}
      />
      <ReasonField isRequired={choices.again} value={reason} onChange={setReason} />
      <NotApplied error={error} preview={plan} />
      {isReversed ? (
        <Note status="error">
          {businessDate(first)} lies after {businessDate(last)}. Give the earlier date first.
        </Note>
      ) : (
        <Loaded asked={asked}>{(each) => <Preview plan={each} />}</Loaded>
      )}
    </DialogParts>
  );
}

type NodeChoiceProps = {
  plan: PlanAnswer | undefined;
  /** The node that the plan is about. It cannot be left out. */
  own: string;
  excluded: string[];
  onChange: (excluded: string[]) => void;
};

function NodeChoice({ plan, own, excluded, onChange }: NodeChoiceProps) {
  // The boxes stay while the next preview is on its way.
  const latest = useRef(plan);
  latest.current = plan ?? latest.current;
  const planned = latest.current?.instances;
  const nodes = useMemo(
    () => [...new Set([...(planned ?? []).map((each) => each.node), ...excluded])].sort(),
    [planned, excluded],
  );
  const [text, setText] = useState("");
  const fitting = nodes.filter((node) => node.toLowerCase().includes(text.trim().toLowerCase()));
  if (nodes.length < 2 && !excluded.length) return null;
  return (
    <Fold name="nodes to run" summary="Leave nodes out">
      {nodes.length > 20 && <SearchField label="Node" value={text} onChange={setText} />}
      <FirstOf label="Nodes to run" items={fitting}>
        {(shown) =>
          shown.map((node) => (
            <Check
              key={node}
              isOn={!excluded.includes(node)}
              isFixed={node === own}
              onChange={(isOn) =>
                onChange(isOn ? excluded.filter((each) => each !== node) : [...excluded, node])
              }
            >
              <Name>{node}</Name>
            </Check>
          ))
        }
      </FirstOf>
    </Fold>
  );
}

// It is not drawn again at each key of the reason.
const Preview = memo(({ plan }: { plan: PlanAnswer }) => {
  const nodes = new Set(plan.instances.map((each) => each.node));
  return (
    <>
      <Objections to={plan} />
      {nodes.size ? (
        <>
          <Text fontWeight="semibold">
            {counted(plan.instances.length, "instance")} of {counted(nodes.size, "node")}, in this
            order.{" "}
            {plan.left_out > 0 && (
              <Muted>The new runs leave out {counted(plan.left_out, "other instance")}.</Muted>
            )}
          </Text>
          <Listing
            label="Plan"
            items={plan.instances}
            columns={{
              Node: (each) => <Name>{each.node}</Name>,
              Scheduled: (each) => <Time at={each.scheduled} />,
              "Business date": (each) => each.bizdate,
              Why: (each) => <Prose>{each.why}</Prose>,
              Now: (each) => (
                <Row>
                  {each.status && <StatusBadge status={each.status} />}
                  {each.creates_run && <Muted>gets a new run</Muted>}
                </Row>
              ),
            }}
          />
        </>
      ) : (
        !plan.refusals.length && <Empty title="There is nothing to run" />
      )}
    </>
  );
});
