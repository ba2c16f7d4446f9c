import { ignoreMissing, isMissing, messageOf } from '../../common/errors.ts';
import type { InstanceSettings } from '../../config/settings.ts';
import type { ConditionTest } from '../../engine/limits/condition.ts';
import { readText, stat } from '../../fs/calls.ts';
import { anyGlob } from '../../sources/directory/globs.ts';

type OnlyWhen = NonNullable<InstanceSettings['schedule']['onlyWhen']>;

interface Route {
  readonly family: string;
  readonly device: string;
  readonly metric: number;
}

/** The columns of a default route in the kernel's tables. Its destination and its mask or prefix length are zero. */
const ROUTE_TABLES = [
  {
    family: 'IPv4',
    path: '/proc/net/route',
    row: /^(?<device>\S+)\t0{8}\t\w+\t(?<flags>\w+)\t\S+\t\S+\t(?<metric>\S+)\t0{8}\t/gm,
    radix: 10,
  },
  {
    family: 'IPv6',
    path: '/proc/net/ipv6_route',
    row: /^0{32} 00 \w+ \w+ \w+ (?<metric>\w+) \w+ \w+ (?<flags>\w+) +(?<device>\S+)$/gm,
    radix: 16,
  },
] as const;
const RTF_REJECT = 0x200;

/** Throws a UsageError for a malformed glob. */
export function compileOnlyWhen({ interface: names, fileExists }: OnlyWhen): ConditionTest {
  const tests = [...(names ? [interfaceTest([names].flat())] : []), ...(fileExists ? [fileTest(fileExists)] : [])];
  return async () => (await Promise.all(tests.map((test) => test()))).filter(Boolean).join(' and ') || undefined;
}

function fileTest(path: string): ConditionTest {
  return async () => {
    try {
      await stat(path);
      return undefined;
    } catch (error) {
      return `${path} to exist${isMissing(error) ? '' : ` (${messageOf(error)})`}`;
    }
  };
}

/** A connection may use either family, and their metrics do not compare, so each family's route must be allowed. */
function interfaceTest(globs: readonly string[]): ConditionTest {
  const allowed = anyGlob(globs);
  const wanted = `the default route to be on ${globs.join(' or ')}`;
  return async () => {
    try {
      const routes = (await Promise.all(ROUTE_TABLES.map(defaultRoutes))).flat();
      if (routes.length === 0) return `${wanted} (there is none)`;
      const other = routes.find(({ device }) => !allowed(device));
      return other && `${wanted} (${other.family} goes by ${other.device})`;
    } catch (error) {
      return `${wanted} (${messageOf(error)})`;
    }
  };
}

/** Those of the lowest metric. The table is missing where its family is turned off. */
async function defaultRoutes({ family, path, row, radix }: (typeof ROUTE_TABLES)[number]): Promise<Route[]> {
  const text = (await readText(path).catch(ignoreMissing)) ?? '';
  const routes = [...text.matchAll(row)].flatMap(({ groups: { device = '', flags = '', metric = '' } = {} }) => {
    const leadsNowhere = device === '*' || (parseInt(flags, 16) & RTF_REJECT) !== 0;
    // Some kernels print a high IPv4 metric as a negative number.
    return leadsNowhere ? [] : [{ family, device, metric: parseInt(metric, radix) >>> 0 }];
  });
  const lowest = Math.min(...routes.map(({ metric }) => metric));
  return routes.filter(({ metric }) => metric === lowest);
}
