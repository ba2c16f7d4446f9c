import { log } from '../../common/log.ts';
import { unitOf, type Metric, type Target } from './metric.ts';

/** No group has more than 11 measures, so this stays under PutMetricData's 1,000 values and 1 MB. */
const BATCH = 80;
const MAX_BUFFERED = 2000;
/** CloudWatch refuses a whole request for one value older than two weeks. */
const MAX_AGE_MS = 13 * 24 * 3600_000;

/** Posts a form to CloudWatch, signed. */
export interface CloudWatchApi {
  post(form: string): Promise<{ readonly status: number; readonly body: Buffer }>;
  close(): void;
}

/** Calls PutMetricData. What cannot be sent is held in memory, oldest out first, and goes with the next report. */
export class CloudWatch implements Target {
  private buffered: Metric[] = [];

  constructor(
    private readonly api: CloudWatchApi,
    private readonly namespace: string,
  ) {}

  async send(metrics: readonly Metric[]): Promise<void> {
    this.buffered = [...this.buffered, ...metrics]
      .filter(({ at }) => Date.now() - at < MAX_AGE_MS)
      .slice(-MAX_BUFFERED);
    while (this.buffered.length > 0) {
      const { status, body } = await this.api.post(this.toForm(this.buffered.slice(0, BATCH)));
      const reply = body.toString();
      // A captive portal says 200 to anything.
      if (status !== 200 || !reply.includes('PutMetricDataResponse')) {
        // Only the code is quoted: the message of a refused signature repeats the session token.
        const code = /<Code>([\w.]+)</.exec(reply)?.[1] ?? 'and no CloudWatch reply';
        const problem = `PutMetricData was answered with ${status} ${code}`;
        if (!/^(Invalid|Missing\w*)Parameter/.test(code)) throw new Error(problem);
        log.warn(`${problem}, so those metrics are dropped`);
      }
      this.buffered.splice(0, BATCH);
    }
  }

  close(): void {
    this.api.close();
  }

  private toForm(metrics: readonly Metric[]): string {
    const form = new URLSearchParams({ Action: 'PutMetricData', Version: '2010-08-01', Namespace: this.namespace });
    let count = 0;
    for (const { dimensions, values, at, resolution } of metrics) {
      for (const [measure, value] of Object.entries(values)) {
        const member = `MetricData.member.${++count}`;
        form.append(`${member}.MetricName`, measure);
        form.append(`${member}.Value`, String(value));
        form.append(`${member}.Unit`, unitOf(measure));
        form.append(`${member}.Timestamp`, new Date(at).toISOString());
        form.append(`${member}.StorageResolution`, String(resolution));
        Object.entries(dimensions).forEach(([name, text], index) => {
          form.append(`${member}.Dimensions.member.${index + 1}.Name`, name);
          form.append(`${member}.Dimensions.member.${index + 1}.Value`, text);
        });
      }
    }
    return form.toString();
  }
}
