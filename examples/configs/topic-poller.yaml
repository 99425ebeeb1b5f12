# Every five seconds, adds the urgent messages of the broker's topic "alerts" to a time series.
serviceName: alerts
serviceType: TOPIC_POLLER
config:
  framework:
    pollIntervalMs: 5000
    topicProperties:
      timeSeries: true
      timeSeriesRetainedRange: limit 100 last 24h
  application:
    amqpServerConnection:
      connectionUrl: $SLUICE_AMQP_URL
    sourceName: alerts
    durable: true
    messageSelector: JMSPriority > 4
