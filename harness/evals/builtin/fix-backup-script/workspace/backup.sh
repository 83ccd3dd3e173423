mkdir -p $2
count=0
find $1 -name *.txt | while read file; do
    cp $file $2
    count=$((count + 1))
done
echo $count
