// The complete list of all that is upstream or downstream.
import { Button, Clipboard, Flex } from "@chakra-ui/react";
import { lineageAddress, type Side, tableAddress } from "../../addresses";
import type { Distance, LineageAnswer } from "../../api/types";
import { Listing, Row, Section } from "../../components/layout";
import { Go, Muted, Name } from "../../components/text";
import { counted } from "../../words";
import { ItemMarks } from "./ItemMarks";
import type { Item } from "./model";

type Listed = Item & Distance;

/** `nodes` are those that `dwdeps graph` lists: the project's own, reached through inputs. */
function sideOf(answer: LineageAnswer, side: Side) {
  const items = new Map(answer.vertices.map((item) => [item.key, item]));
  const listed = answer[side]
    .map((place) => ({ ...items.get(place.key), ...place }) as Listed)
    .sort((a, b) => a.steps - b.steps || a.name.localeCompare(b.name));
  const {
    nodes = [],
    tables = [],
    others = [],
  } = Object.groupBy(listed, (each) => {
    if (each.table) return "tables";
    return each.by_inputs && each.is_node ? "nodes" : "others";
  });
  return { nodes, tables, others };
}

export const addressOf = (item: Item, bizdate: string | null) =>
  item.dag_id
    ? lineageAddress({ dag_id: item.dag_id, task_id: item.task_id ?? null }, { bizdate })
    : tableAddress(item.name, { bizdate });

type Props = { answer: LineageAnswer; side: Side; bizdate: string | null };

export function SideList({ answer, side, bizdate }: Props) {
  const { nodes, tables, others } = sideOf(answer, side);
  const owners = Map.groupBy(nodes, (each) => each.owner ?? "nobody");
  const listing = (label: string, items: Listed[]) => (
    <Listing
      label={label}
      items={items}
      first={200}
      columns={{
        Name: (each) =>
          each.path || each.table ? (
            <Go to={addressOf(each, bizdate)}>
              <Name>{each.name}</Name>
            </Go>
          ) : (
            <Name>{each.name}</Name>
          ),
        Steps: (each) => each.steps,
        Owner: (each) => each.owner,
        Schedule: (each) => each.schedule,
        [`For ${answer.bizdate}`]: (each) => (
          <Row>
            <ItemMarks item={each} />
          </Row>
        ),
      }}
    />
  );
  return (
    <>
      <Section
        title={`${counted(nodes.length, "node")} ${side}`}
        aside={answer.is_partial && "DAGs that you may not read are not followed"}
      >
        {nodes.length > 0 && (
          <Flex gap={3} justify="space-between" align="start">
            <Muted>
              Owners: {[...owners].map(([owner, own]) => `${owner} (${own.length})`).join(", ")}
            </Muted>
            <Clipboard.Root
              value={nodes.map((each) => `${each.name}\t${each.owner ?? ""}`).join("\n")}
            >
              <Clipboard.Trigger asChild>
                <Button size="xs" variant="outline">
                  <Clipboard.Indicator /> Copy names and owners
                </Button>
              </Clipboard.Trigger>
            </Clipboard.Root>
          </Flex>
        )}
        {listing("Nodes", nodes)}
      </Section>
      {tables.length > 0 && (
        <Section title={`${counted(tables.length, "table")} that no node writes`}>
          {listing("Tables", tables)}
        </Section>
      )}
      {others.length > 0 && (
        <Section
          title={counted(others.length, "other task")}
          aside="hand-written, hidden from you, or reached only through a dependency check"
        >
          {listing("Other tasks", others)}
        </Section>
      )}
    </>
  );
}
