<?xml version="1.0" encoding="utf-8"?>
<!-- cudainfer tries to capture each model, and the capture of one with a step on the host fails. -->
<ComputeSanitizerOutput>
  <!-- The operation is not permitted while the stream is captured. -->
  <record><kind>Api</kind><what><result>900</result></what></record>
  <!-- An earlier error has spoilt the capture. -->
  <record><kind>Api</kind><what><result>901</result></what></record>
  <!-- The legacy stream would depend on a captured one. -->
  <record><kind>Api</kind><what><result>906</result></what></record>
</ComputeSanitizerOutput>
