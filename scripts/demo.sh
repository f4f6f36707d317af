#!/usr/bin/env bash
# Two studies that share no sequence: combine them into one table, then fit a classifier on the
# V4 study and predict the V1-V2 one.
set -euo pipefail
out=${1:?usage: demo.sh OUTPUT-FOLDER}
demo=$(cd "$(dirname "$0")/../q2_seqembed/demo" && pwd)
mkdir -p "$out"
cd "$out"

echo "The sequences are real; the counts and the diagnoses are simulated."
for study in v4 v12; do
    qiime tools import --type 'FeatureTable[Frequency]' \
        --input-path "$demo/$study-table.biom" --output-path $study-table.qza
    qiime tools import --type 'FeatureData[Sequence]' \
        --input-path "$demo/$study-sequences.fasta" --output-path $study-sequences.qza
done

(cat "$demo/v4-metadata.tsv"; tail -n +2 "$demo/v12-metadata.tsv") >metadata.tsv
qiime seqembed harmonize-studies --m-metadata-file metadata.tsv --p-study-column study \
    --i-tables v4-table.qza v12-table.qza --i-sequences v4-sequences.qza v12-sequences.qza \
    --o-harmonized-table combined-table.qza --o-harmonized-sequences combined-sequences.qza \
    --o-taxonomy combined-taxonomy.qza --o-tree combined-tree.qza \
    --o-assignments combined-assignments.qza --o-report combined-report.qzv

qiime seqembed classify-samples --i-table v4-table.qza --i-sequences v4-sequences.qza \
    --m-metadata-file "$demo/v4-metadata.tsv" --p-label-column diagnosis --p-subject-column subject \
    --o-sequence-embeddings v4-sequence-vectors.qza --o-sample-embeddings v4-sample-vectors.qza \
    --o-predictor predictor.qza --o-predictions v4-predictions.qza --o-report v4-report.qzv
qiime seqembed predict-samples --i-predictor predictor.qza \
    --i-table v12-table.qza --i-sequences v12-sequences.qza --o-predictions v12-predictions.qza
qiime seqembed evaluate-predictions --i-predictions v12-predictions.qza \
    --m-metadata-file "$demo/v12-metadata.tsv" --p-label-column diagnosis --p-subject-column subject \
    --o-visualization v12-report.qzv

for study in combined v4 v12; do
    qiime tools export --input-path $study-report.qzv --output-path $study-report >/dev/null
    echo
    sed -n 's|<p class="verdict">\(.*\)</p>|\1|p' $study-report/index.html | sed "s/&#39;/'/g"
    echo "Open $out/$study-report/index.html"
done
