# Prometheus alert rules, for a scrape job named cxr-daemon. docs/runbook.md says what to do about each.
groups:
  - name: cxr-daemon
    rules:
      - alert: CxrDaemonDown
        expr: up{job="cxr-daemon"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: CxrStoreDown
        expr: cxr_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The database or the spool cannot be used, so images are refused."
      - alert: CxrQueueStalled
        expr: cxr_queue_oldest_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "An image has waited {{ $value | humanizeDuration }} for its result."
      - alert: CxrDeliveryDelayed
        expr: cxr_outbox_oldest_seconds > 300
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Results for {{ $labels.destination }} have waited {{ $value | humanizeDuration }}."
      - alert: CxrDeliveryRefused
        expr: cxr_outbox_refused > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} keeps refusing {{ $value }} messages."
      - alert: CxrDeliveryHeld
        expr: cxr_outbox_held > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages for {{ $labels.destination }} are held after a restore."
      - alert: CxrIdentityConflict
        expr: cxr_identity_conflicts > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} pictures are claimed by two identities."
      - alert: CxrDeliveryFailed
        expr: cxr_outbox_failed > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} has refused {{ $value }} messages for a week."
      - alert: CxrDestinationDown
        expr: cxr_destination_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} fails its scheduled check."
      - alert: CxrDiskLow
        expr: cxr_disk_free_bytes < cxr_disk_floor_bytes + 5e9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanize1024 }}B of disk is free."
      - alert: CxrRefusingSenders
        expr: increase(cxr_refusals_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The listener refuses senders: {{ $labels.reason }}."
      - alert: CxrRefusingHl7
        expr: increase(cxr_hl7_messages_total{result="refused"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Inbound HL7 messages are refused; see the log."
      - alert: CxrOldStudies
        expr: increase(cxr_images_total{reason="old_study"}[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "Images are ignored for their study date. If they are not priors, a device's clock is wrong."
      - alert: CxrInternalErrors
        expr: increase(cxr_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Failures in the part {{ $labels.part }}; see the log."
      - alert: CxrAnalysisFailures
        expr: increase(cxr_images_total{reason=~"failed|decoder_crash|decoder_timeout|file_error"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Images could not be analysed: {{ $labels.reason }}."
      - alert: CxrAgreementFallen
        expr: cxr_agreement_fallen == 1
        labels: {severity: warning}
        annotations:
          summary: "Against the site's own labels, {{ $labels.figure }} has fallen."
      - alert: CxrDrift
        expr: cxr_drift == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Images from {{ $labels.device }} differ from the site's baseline."
